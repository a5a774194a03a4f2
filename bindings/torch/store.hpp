// Adapts torch's store to the Store through which a group's members meet.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "sennit/store.hpp"

namespace sennit::adapter {

class TorchStore final : public Store {
 public:
  explicit TorchStore(c10d::Store& store) : store_(store), has_check_(has_check(store)) {}

  void set(const std::string& key, const std::string& value) override {
    store_.set(key, value);
    store_.add(key + kWritten, 1);
  }

  // Polls, because a c10d::Store::wait that times out logs warnings, and throws the same exception
  // as a broken store.
  std::optional<std::string> get(const std::string& key,
                                 std::chrono::milliseconds patience) override {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    while (has_check_ ? !store_.check({key}) : store_.add(key + kWritten, 0) == 0) {
      const Clock::duration waited = Clock::now() - start;
      if (waited >= patience) return std::nullopt;
      std::this_thread::sleep_for(std::min<Clock::duration>(waited, kLongestPause));
    }
    return store_.get_to_str(key);
  }

 private:
  static constexpr std::chrono::milliseconds kLongestPause{20};
  // Gloo and NCCL never call check(), so a store that is written in Python may lack it. A counter
  // beside each key then says that the key is there.
  static constexpr const char* kWritten = "/written";

  static bool has_check(c10d::Store& store) try {
    store.check({kWritten});
    return true;
  } catch (const std::exception&) {
    return false;
  }

  c10d::Store& store_;
  bool has_check_;
};

// A store whose clones are the store itself. torch clones the store of each group that it shrinks
// or splits, and a TCPStore's clone waits for a server that may have died with rank 0.
class SharedStore final : public c10d::PrefixStore {
 public:
  explicit SharedStore(c10::intrusive_ptr<c10d::Store> store) : PrefixStore("", std::move(store)) {}

  c10::intrusive_ptr<c10d::Store> clone() override {
    return c10::intrusive_ptr<SharedStore>::reclaim_copy(this);
  }
};

}  // namespace sennit::adapter
