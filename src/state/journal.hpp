// Numbers the collectives of one sequence, and keeps the recent ones in a ring.
#pragma once

#include <cstdint>
#include <vector>

#include "base/hash.hpp"
#include "state/signature.hpp"

namespace sennit {

class Journal {
 public:
  // More calls than a sender can run ahead of its receiver; see kLeastDataCost.
  static constexpr std::size_t kLength = 512;

  // Returns the running hash of a call that follows one whose hash is `before`.
  static std::uint64_t hash_after(std::uint64_t before, const Signature& signature) {
    const std::uint64_t kinds =
        static_cast<std::uint64_t>(signature.kind) |
        static_cast<std::uint64_t>(signature.dtype) << 8 |
        static_cast<std::uint64_t>(signature.op) << 16 |
        static_cast<std::uint64_t>(signature.on_device) << 24 |
        static_cast<std::uint64_t>(signature.mode) << 25 |
        static_cast<std::uint64_t>(signature.path) << 28 |
        static_cast<std::uint64_t>(static_cast<std::uint32_t>(signature.root)) << 32;
    const std::uint64_t size = signature.count ^ std::uint64_t{signature.capture} << 48;
    return mix(before, mix(kinds + signature.detail, 0) + size);
  }

  // Gives a call the next number, and folds its signature into the running hash.
  const Record& start(const Signature& signature, const Shape& shape) {
    hash_ = hash_after(hash_, signature);
    if (records_.size() < kLength) records_.emplace_back();
    Record& record = records_[started_ % kLength];
    record = {++started_, hash_, signature, shape};
    return record;
  }
  // Records that the call started last has succeeded.
  void finish() { finished_ = started_; }

  [[nodiscard]] std::uint64_t hash() const { return hash_; }
  [[nodiscard]] std::uint64_t started() const { return started_; }
  [[nodiscard]] std::uint64_t finished() const { return finished_; }
  // Returns null if that call is yet to be made, or has left the ring.
  [[nodiscard]] const Record* find(std::uint64_t number) const;
  // Returns up to `most` calls in order, the last being `number` or the latest before it.
  [[nodiscard]] std::vector<Record> up_to(std::uint64_t number, std::size_t most) const;

 private:
  std::uint64_t started_ = 0;
  std::uint64_t finished_ = 0;
  std::uint64_t hash_ = 0;
  std::vector<Record> records_;
};

}  // namespace sennit
