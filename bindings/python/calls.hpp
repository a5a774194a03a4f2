// A group and its pending calls, as Python holds them.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "arguments.hpp"

namespace sennit::python {

// Converts a timeout that Python gives in seconds. Infinity is allowed.
std::chrono::milliseconds timeout_from(double seconds);

// Implements sennit.Work. The outputs are complete once wait() has returned, or done() has returned
// true.
class Pending {
 public:
  explicit Pending(Work work, std::shared_ptr<Arguments> arguments = {},
                   std::shared_ptr<Group> group = {})
      : group_(std::move(group)), arguments_(std::move(arguments)), work_(std::move(work)) {}
  Pending(Pending&&) = default;
  Pending& operator=(Pending&&) = delete;
  ~Pending();

  bool done();
  void wait(std::optional<double> timeout);
  std::optional<int> source();
  std::optional<std::int64_t> tag();
  static std::size_t wait_any(const std::vector<Pending*>& calls, std::optional<double> timeout);

 private:
  void unpack();

  std::shared_ptr<Group> group_;  // kept, since dropping the last reference would close the group
  std::shared_ptr<Arguments> arguments_;
  Work work_;
};

class Caller {
 public:
  using Call = std::function<Work(Group&, const CallOptions&)>;

  // Runs `join` without the GIL.
  explicit Caller(const std::function<Group()>& join);

  [[nodiscard]] Group& group() const { return *group_; }

  // `call` uses buffers that `arguments` gave. collective() queues the call if its copies must wait
  // for earlier calls. at_once() never queues it, and serves sends and receives.
  Pending collective(std::shared_ptr<Arguments> arguments, bool async, Call call);
  Pending at_once(std::shared_ptr<Arguments> arguments, bool async, const Call& call);

 private:
  Pending enqueue(std::shared_ptr<Arguments> arguments, Call call, bool is_awaited);

  std::shared_ptr<Group> group_;
};

}  // namespace sennit::python
