// SENNIT_CHECK_NAN and the times of calls, on each path and in each way of waiting.
#include <cmath>

#include "cuda/in_stream_order.hpp"
#include "group/member.hpp"

namespace sennit::test {
namespace {

enum class Way : std::uint8_t { host_wait, stream_order, graph };

Ranks ranks_for(const std::string& path, Way way) {
  Ranks ranks = in_stream_order(path, 3);
  if (way == Way::host_wait) ranks.options.cuda_wait = CudaWait::host;
  return ranks;
}

void a_nan_is_traced(const std::string& path, Way way) {
  Ranks ranks = ranks_for(path, way);
  ranks.environment["SENNIT_CHECK_NAN"] = "1";
  ranks.run([way](Group& group, Device& device) {
    std::vector<float> values(50'001, 1);
    values.front() = INFINITY;
    const Buffer data = device.upload(values);
    const auto call = [&] { group.all_reduce(data, Op::sum, device.now()); };
    call();
    std::optional<Graph> graph;
    if (way == Way::graph) graph.emplace(device, call);
    graph ? graph->launch() : call();
    device.finish(device.stream);
    std::vector<float> sums(values.size(), 9);
    sums.front() = INFINITY;
    expect(device.holds(data, sums));

    if (group.rank() == 1) values.back() = NAN;
    device.copy(data, device.upload(values));
    expect_error(Cause::nan, {"rank 1 (", "fed a NaN into all_reduce(cuda float32[50001], SUM)"},
                 [&] {
                   graph ? graph->launch() : call();
                   device.finish(device.stream);
                   call();
                 });
    device.finish(device.stream);
  });
}

// Rank 1's GPU reaches the call long after its host has.
void a_late_gpu_is_waited_for(const std::string& path, Way way) {
  ranks_for(path, way).run([](Group& group, Device& device) {
    warm_up(group, device);
    const Buffer data = device.upload(std::vector{1, 2});
    device.finish(device.stream);
    Member& member = Member::of(group);
    const auto second_call = [&member] {
      const Engine::Guard guard(member.engine());
      for (const TimedCall& call : member.timeline().calls()) {
        if (call.on_device && call.number == 2) return call;
      }
      return TimedCall();
    };
    Work work;
    {
      std::optional<Gate> gate;
      if (group.rank() == 1) {
        gate.emplace(device);
        std::this_thread::sleep_for(50ms);  // so that the other GPUs arrive before the hosts meet
      }
      work = group.all_reduce(data, Op::sum, device.later());
      const auto wanted = gate ? TimedCall::State::posted : TimedCall::State::arrived;
      while (second_call().state != wanted) std::this_thread::sleep_for(1ms);
      std::array<int, 1> on_host{};
      group.all_reduce(std::span(on_host));
      if (gate) std::this_thread::sleep_for(200ms);
    }
    work.wait();
    while (second_call().state != TimedCall::State::done) std::this_thread::sleep_for(1ms);
    const TimedCall timed = second_call();
    expect((group.rank() == 1 ? timed.arrived : timed.heard - timed.arrived) > 0.19F);
  });
}

const Cases kDiagnosis([](std::vector<Case>& cases) {
  for (const char* path : kPaths) {
    add_on(cases, path, "nan_in_host_wait", "", a_nan_is_traced, Way::host_wait);
    add_on(cases, path, "nan", "", a_nan_is_traced, Way::stream_order);
    add_on(cases, path, "nan_in_graph", "", a_nan_is_traced, Way::graph);
    add_on(cases, path, "late_gpu_in_host_wait", "", a_late_gpu_is_waited_for, Way::host_wait);
    add_on(cases, path, "late_gpu", "", a_late_gpu_is_waited_for, Way::stream_order);
  }
});

}  // namespace
}  // namespace sennit::test
