// Runs the ranks of a group as threads, so that ThreadSanitizer sees all of them.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/settings.hpp"
#include "sennit/sennit.hpp"

namespace sennit::test {

class MemoryStore final : public Store {
 public:
  void set(const std::string& key, const std::string& value) override;
  std::optional<std::string> get(const std::string& key,
                                 std::chrono::milliseconds patience) override;

  std::atomic<int> requests = 0;

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> values_;
};

// The host of each rank. Ranks of different hosts use TCP, over loopback.
using Placement = std::vector<int>;

// `ranks` ranks, dealt out in equal runs to `hosts` hosts.
Placement placed(int ranks, int hosts = 1);

struct Job {
  // Joins as `rank`, on the calling thread.
  Group join(Store& store, int rank) const;
  // Runs `body` for every rank, and returns the Error that each threw, if any.
  std::vector<std::optional<Error>> try_run(const std::function<void(Group&)>& body) const;
  // The same, but throws the first Error.
  void run(const std::function<void(Group&)>& body) const;

  Placement placement;
  GroupOptions options{.timeout = std::chrono::seconds(60)};
  Environment environment{};
};

// How many collectives have started, CPU and CUDA.
std::uint64_t calls_started(const Group& group);

// The Error that `call` throws, if any.
std::optional<Error> error_of(const std::function<void()>& call);

}  // namespace sennit::test
