// The bytes that a connection has taken, and that the kernel has not yet accepted.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "base/fifo.hpp"
#include "links/network/connection.hpp"

namespace sennit::network {

// A backlog is a sequence of copied bytes, between which lie held ones. Only reserve() allocates,
// so a connection that reserves first cannot be left with half a frame.
class Backlog {
 public:
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t copied_size() const { return copied_.size() - start_; }

  // Makes room for `size` more bytes of append(), and for one call of hold().
  void reserve(std::size_t size) {
    const std::size_t needed = copied_.size() + size;
    if (copied_.capacity() < needed) copied_.reserve(needed + copied_.size());
    held_.make_room();
  }

  void append(ConstBytes bytes) {
    copied_.insert(copied_.end(), bytes.begin(), bytes.end());
    size_ += bytes.size();
  }
  // Appends bytes, of which there must be some, without copying them.
  void hold(HeldBytes held) {
    size_ += held.bytes.size();
    held_.push({erased_ + copied_.size(), std::move(held)});
  }

  // Makes whatever remains of the held bytes `old` come from `copy` instead.
  void replace(ConstBytes old, const HeldBytes& copy) {
    for (std::size_t index = 0; index < held_.size(); ++index) {
      HeldBytes& held = held_[index].held;
      if (held.block || held.bytes.size() > old.size()) continue;
      if (held.bytes.data() == old.last(held.bytes.size()).data()) {
        held = {copy.bytes.last(held.bytes.size()), copy.block};
      }
    }
  }

  // Returns the first bytes, in order: copied, held and copied. Any may be empty.
  [[nodiscard]] std::array<ConstBytes, 3> parts() const {
    const ConstBytes copied = std::span(copied_).subspan(start_);
    const std::size_t leading = copied_before(0);
    return {copied.first(leading), held_.empty() ? ConstBytes() : held_[0].held.bytes,
            copied.first(copied_before(1)).subspan(leading)};
  }

  // Removes the first `count` bytes.
  void consume(std::size_t count) {
    size_ -= count;
    while (count > 0) {
      const std::size_t copied = std::min(count, copied_before(0));
      start_ += copied;
      count -= copied;
      if (count == 0) break;
      ConstBytes& bytes = held_.front().held.bytes;
      const std::size_t held = std::min(count, bytes.size());
      bytes = bytes.subspan(held);
      count -= held;
      if (bytes.empty()) held_.pop();
    }
    // Waiting until half is consumed keeps the cost of moving the rest linear.
    if (start_ <= copied_.size() / 2) return;
    copied_.erase(copied_.begin(), copied_.begin() + static_cast<std::ptrdiff_t>(start_));
    erased_ += std::exchange(start_, 0);
  }
  void clear() { consume(size_); }

 private:
  struct Insertion {
    std::size_t after = 0;  // how many copied bytes, from the very first, precede it
    HeldBytes held;
  };

  // Returns how many copied bytes precede an insertion, or all if there is no such insertion.
  [[nodiscard]] std::size_t copied_before(std::size_t index) const {
    return index < held_.size() ? held_[index].after - erased_ - start_ : copied_size();
  }

  std::vector<std::byte> copied_;
  std::size_t start_ = 0;   // the index in `copied_` of the first byte that has not been consumed
  std::size_t erased_ = 0;  // how many bytes have been removed from the front of `copied_`
  Fifo<Insertion> held_;
  std::size_t size_ = 0;
};

}  // namespace sennit::network
