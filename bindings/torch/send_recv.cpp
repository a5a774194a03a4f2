// Calls between two ranks, and the monitored barrier that is made of them.

#include <algorithm>
#include <chrono>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "backend.hpp"
#include "checks.hpp"
#include "interpreter.hpp"
#include "streams.hpp"

namespace sennit::adapter {
namespace {

// Returns the options for a send or a receive. These are always asynchronous, because c10d does not
// say whether the caller will wait at once.
CallOptions posting(const Tensor& tensor, std::shared_ptr<void> keep_alive) {
  return {.async = true,
          .stream = current_stream(tensor.device()),
          .shape = {tensor.sizes().data(), tensor.sizes().size()},
          .keep_alive = std::move(keep_alive)};
}

// Monitored barriers use tags from here up, beyond any that torch can pass.
constexpr std::int64_t kFirstBarrierTag = std::int64_t{1} << 32;
constexpr int kNobody = -1;
// Timeouts are capped, because a clock that counts nanoseconds overflows after 292 years.
constexpr std::chrono::milliseconds kLongestTimeout = std::chrono::years(100);

// Waits for the other ranks to report, and returns those that did not in time. Unless `find_all` is
// set, it stops at the first.
std::vector<int> call_the_roll(Group& group, std::int64_t tag, std::chrono::milliseconds timeout,
                               bool find_all) {
  using namespace std::chrono;
  const auto deadline = steady_clock::now() + timeout;
  std::vector<Work> reports;
  for (int rank = 1; rank < group.size(); ++rank) {
    reports.push_back(group.recv({}, rank, tag, {.async = true}));
  }
  std::vector<int> absent;
  for (int rank = 1; rank < group.size() && (find_all || absent.empty()); ++rank) {
    try {
      reports[rank - 1].wait(std::max(ceil<milliseconds>(deadline - steady_clock::now()), 1ms));
    } catch (const Error& error) {
      if (error.cause() != Cause::still_pending) throw;
      absent.push_back(rank);
    }
  }
  return absent;
}

}  // namespace

WorkPtr Backend::send(TensorVector& tensors, int destination, int tag) {
  Checks check("send", *this);
  const Tensor& tensor = check.only(tensors, "tensors");
  check.tensor(tensor, "tensor", Use::read);
  check.rank(destination, "dst");
  const Call call{
      .type = c10d::OpType::SEND, .event = "send", .inputs = tensor, .peer = destination};
  const std::shared_ptr<Group> group = group_for(check);
  const detail::CudaWay way = way_of("send", tensor.device(), true);
  if (way != detail::CudaWay::paused) return enqueue_message(call, tag, way);
  auto work = make_work(call);
  const auto plain =
      is_plain(tensor) ? work->operands() : std::make_shared<Operands>(pack(tensor, {}));
  work->follow(with_python_errors([&] {
    return group->send(buffer_of(plain->inputs[0]), destination, tag, posting(tensor, plain));
  }));
  return hand_out(std::move(work));
}

WorkPtr Backend::receive(c10d::OpType type, const char* event, TensorVector& tensors, int source,
                         int tag) {
  Checks check("recv", *this);
  const Tensor& tensor = check.only(tensors, "tensors");
  check.tensor(tensor, "tensor", Use::write);
  const Call posted{.type = type, .event = event, .outputs = tensor, .peer = source};
  const std::shared_ptr<Group> group = group_for(check);
  const detail::CudaWay way = way_of("recv", tensor.device(), true);
  if (way != detail::CudaWay::paused) return enqueue_message(posted, tag, way);
  auto work = make_work(posted);
  const auto stand_ins = is_plain(tensor) ? nullptr : std::make_shared<Operands>(pack({}, tensor));
  const auto& plain = stand_ins ? stand_ins : work->operands();
  Work call = with_python_errors([&] {
    return group->recv(buffer_of(plain->outputs[0]), source, tag, posting(tensor, plain));
  });
  work->follow(std::move(call), stand_ins);
  return hand_out(std::move(work));
}

WorkPtr Backend::recv(TensorVector& tensors, int source, int tag) {
  return receive(c10d::OpType::RECV, "recv", tensors, Checks("recv", *this).rank(source, "src"),
                 tag);
}

WorkPtr Backend::recvAnysource(TensorVector& tensors, int tag) {
  return receive(c10d::OpType::RECVANYSOURCE, "recvAnySource", tensors, kAnySource, tag);
}

// Every rank reports to the group's rank 0, which enforces the timeout, and then tells each rank
// the first one missing, if any. The errors keep the wording that torch documents, because programs
// match against it.
void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool wait_all_ranks) {
  const std::int64_t tag = kFirstBarrierTag + monitored_barriers_++;
  const auto group_timeout = std::min(timeout_.load(), kLongestTimeout);
  const auto timeout = options.timeout == c10d::kUnsetTimeout
                           ? group_timeout
                           : std::min(options.timeout, kLongestTimeout);
  const int first = identity().global_rank(0);
  const std::shared_ptr<Group> held = group_for(Checks("monitored_barrier", *this));
  Group& group = *held;
  const WithoutGil released;
  const DeferredHandlers deferred;

  const auto follow = [&] {
    int missing = kNobody;
    group.send({}, 0, tag);
    group.recv(std::span(&missing, 1), 0, tag, {.timeout = timeout + group_timeout});
    if (missing == kNobody) return;
    throw Error(Cause::late,
                c10::str("rank ", missing, " did not reach monitoredBarrier in time.\nRank ",
                         identity().global_rank(rank_),
                         " successfully reached monitoredBarrier, but received errors while "
                         "waiting for send/recv from rank ",
                         first, "."),
                {missing});
  };

  const auto lead = [&] {
    const std::vector<int> absent =
        identity().global_ranks_of(call_the_roll(group, tag, timeout, wait_all_ranks));
    const int missing = absent.empty() ? kNobody : absent.front();
    for (int rank = 1; rank < size_; ++rank) group.send(std::span(&missing, 1), rank, tag);
    if (absent.empty()) return;
    std::string message = c10::str(wait_all_ranks ? "Ranks " : "Rank ", c10::Join(", ", absent),
                                   " failed to pass monitoredBarrier in ", timeout.count(), " ms.");
    if (timeout.count() == 0) {
      message +=
          c10::str("\nRank ", first, " timed out in monitoredBarrier at once: give it time.");
    }
    throw Error(Cause::late, message, absent);
  };

  with_python_errors([&] { rank_ == 0 ? lead() : follow(); });
}

}  // namespace sennit::adapter
