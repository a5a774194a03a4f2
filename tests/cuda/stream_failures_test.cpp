// Failures in stream order: every stream is released, and no output passes for a result.
#include <csignal>
#include <deque>

#include "cuda/in_stream_order.hpp"
#include "cuda/script.hpp"
#include "sennit/detail.hpp"

namespace sennit::test {
namespace {

constexpr int kCallsEnqueued = 100;

void different_graphs_are_an_error(const std::string& path) {
  in_stream_order(path).run([](Group& group, Device& device) {
    warm_up(group, device);
    const Buffer data = device.upload(std::vector{1, 2});
    const auto call = [&] { group.all_reduce(data, Op::sum, device.now()); };
    const Graph first(device, call);
    const Graph second(device, call);
    (group.rank() == 0 ? first : second).launch();
    device.finish(device.stream);
    expect_error(Cause::disagreement, {"as captured call 1", "as captured call 2"}, call);
    expect(device.holds(data, std::vector{-1, -1}));
    first.launch();  // which must not hang
    device.finish(device.stream);
  });
}

void a_graph_may_outlive_its_group(const std::string& path) {
  in_stream_order(path).run([](Group& group, Device& device) {
    warm_up(group, device);
    const Buffer data = device.upload(std::vector{1, 2});
    const Graph graph(device, [&] { group.all_reduce(data, Op::sum, device.now()); });
    group.close();
    graph.launch();
    device.finish(device.stream);
    expect(device.holds(data, std::vector{-1, -1}));
  });
}

// Its first gate is passed unopened, while other ranks may still be reading for the call before.
void a_failed_script_writes_no_shared_memory() {
  Device device(0);
  const cuda::Gpu::Current current(device.gpu);
  device.gpu.prepare_for_stream_order();
  for (const bool has_failed : {false, true}) {
    const Buffer shared = device.upload(std::vector{1, 2, 3, 4, 5});
    cuda::Script script(device.gpu, device.stream, cuda::Script::Enqueued::whole);
    script.publish(pointer_of(shared), {pointer_of(device.upload(numbered(6, 5))) + 4, 20});
    if (has_failed) script.fail();
    script.enqueue();
    device.finish(device.stream);
    expect(device.holds(shared, numbered(5, has_failed ? 1 : 6)));
  }
}

void a_receive_from_anyone_times_out() {
  Ranks ranks = in_stream_order("staged");
  ranks.options.timeout = 1s;
  ranks.run([](Group& group, Device& device) {
    if (group.rank() == 1) {
      while (!group.error()) std::this_thread::sleep_for(10ms);
      return;
    }
    expect_error(Cause::late, {"timeout"},
                 [&] { group.recv(device.upload(std::vector{0}), kAnySource, 0, device.now()); });
    device.finish(device.stream);
  });
}

// Whichever of the caller's driver calls fails, no rank gets a wrong sum that looks like a result.
void a_driver_error_while_enqueueing(const std::string& path) {
  for (int nth = 1, has_failed = 1; has_failed != 0; ++nth) {
    in_stream_order(path).run([&](Group& group, Device& device) {
      warm_up(group, device);
      const Buffer data = device.upload(std::vector<int>(10'000, 1));
      if (group.rank() == 0) controls().fail_call(nth);
      const auto error = error_of([&] { group.all_reduce(data, Op::sum, device.now()); });
      if (group.rank() == 0) has_failed = controls().fail_call(0) ? 0 : 1;
      device.finish(device.stream);
      expect(error || device.holds(data, std::vector<int>(10'000, 2)) ||
                 (device.holds(data, std::vector<int>(10'000, -1)) && group.error()),
             concat("call ", nth));
      if (error) group.abort();
      error_of([&] { group.barrier(); });
    });
  }
}

enum class Fault : std::uint8_t { mismatch, kill, stop };

// Rank 1 goes wrong half-way through the calls that rank 0 has enqueued.
void a_failure_releases_the_stream(const std::string& path, Fault fault, bool is_replayed) {
  Ranks ranks = in_stream_order(path);
  ranks.are_processes = fault != Fault::mismatch;
  ranks.killed = ranks.are_processes ? 1 : -1;
  ranks.run([=](Group& group, Device& device) {
    warm_up(group, device);
    if (fault == Fault::stop) group.set_timeout(2s);
    std::vector<Buffer> data;
    data.reserve(kCallsEnqueued);
    for (int call = 0; call < kCallsEnqueued; ++call)
      data.push_back(device.upload(std::vector{call, 1}));
    const auto make = [&](int call) {
      group.all_reduce(data[static_cast<std::size_t>(call)], Op::sum, device.now());
    };
    std::deque<Graph> graphs;
    for (int call = 0; is_replayed && call < kCallsEnqueued; ++call) {
      graphs.emplace_back(device, [&] { make(call); });
    }
    const int made = group.rank() == 0 ? kCallsEnqueued : kCallsEnqueued / 2;
    for (int call = 0; call < made; ++call) {
      is_replayed ? graphs[static_cast<std::size_t>(call)].launch() : make(call);
    }
    if (group.rank() == 0) group.send({}, 1);
    if (group.rank() == 1) {
      group.recv({}, 0);
      device.finish(device.stream);
      std::this_thread::sleep_for(100ms);  // for rank 0's GPU to finish those calls too
      if (fault != Fault::mismatch) raise(fault == Fault::kill ? SIGKILL : SIGSTOP);
      group.all_reduce(data.back().slice(0, 1), Op::max, device.now());
    }
    device.finish(device.stream);
    const Cause cause = fault == Fault::mismatch ? Cause::disagreement
                        : fault == Fault::kill   ? Cause::dead
                                                 : Cause::frozen;
    expect_error(cause, {"rank 1"}, [&] { make(0); });
    for (int call = 0; call < made; ++call) {
      const std::vector right{2 * call, 2};
      expect(device.holds(data[static_cast<std::size_t>(call)],
                          call < kCallsEnqueued / 2 ? right : std::vector{-1, -1}),
             concat("call ", call));
    }
  });
  const char* words = fault == Fault::mismatch ? "disagree"
                      : fault == Fault::kill   ? "died"
                                               : "frozen";
  expect(times_logged(words) >= 1, "the failure was printed");
}

// The hosts have met for every call, so only the tail's own watch can find the death.
void a_death_inside_nccl() {
  Ranks ranks = in_stream_order("nccl");
  ranks.are_processes = true;
  ranks.killed = 1;
  ranks.run([](Group& group, Device& device) {
    warm_up(group, device);
    const Buffer data = device.upload(std::vector{1, 2});
    std::optional<Gate> earlier_work;
    if (group.rank() == 1) earlier_work.emplace(device);
    for (int call = 0; call < 3; ++call) group.all_reduce(data, Op::sum, device.now());
    while (group.rank() == 1 && calls_started(group) < 4) std::this_thread::sleep_for(1ms);
    if (group.rank() == 1) std::this_thread::sleep_for(100ms);
    if (group.rank() == 1) raise(SIGKILL);
    device.finish(device.stream);
    expect_error(Cause::dead, {"rank 1"}, [&] { warm_up(group, device); });
    expect(device.holds(data, std::vector{-1, -1}));
  });
}

void a_failed_receive_is_poisoned() {
  in_stream_order("staged").run([](Group& group, Device& device) {
    const Buffer data = device.upload(numbered(group.rank() == 0 ? 3 : 4, 0));
    // The call itself raises the error if that is known before it returns.
    expect_error(Cause::disagreement, {"int32[3]", "int32[4]"}, [&] {
      group.rank() == 0 ? group.recv(data, 1, 0, device.now())
                        : group.send(data, 0, 0, device.now());
      device.finish(device.stream);
      group.barrier();
    });
    device.finish(device.stream);
    expect(group.rank() == 1 || device.holds(data, std::vector{-1, -1, -1}));
  });
}

// The failed receive is on a stream of its own, where an earlier one holds it up.
void a_wait_that_raises_orders_the_stream() {
  in_stream_order("staged").run([](Group& group, Device& device) {
    warm_up(group, device);
    if (group.rank() == 1) {
      while (!group.error()) std::this_thread::sleep_for(10ms);
      return;
    }
    Device other(device.gpu.ordinal);
    const Buffer earlier_data = other.upload(std::vector{0});
    const Buffer data = device.upload(std::vector{1, 2});
    std::optional<Gate> gate(other);
    const Work earlier = group.recv(earlier_data, 1, 0, other.later());
    Work receive = group.recv(data, 1, 0, device.later());
    const std::jthread opener([&] {
      std::this_thread::sleep_for(200ms);
      gate.reset();
    });
    group.abort();
    expect_error(Cause::aborted, {}, [&] { receive.wait(); });
    device.finish(device.stream);
    expect(device.holds(data, std::vector{-1, -1}));
  });
}

void one_queue_names_its_deadlock() {
  Ranks ranks = in_stream_order("staged");
  ranks.options.timeout = 4s;
  ranks.environment["CUDA_DEVICE_MAX_CONNECTIONS"] = "1";
  ranks.run([](Group& group, Device& device) {
    const Buffer in = device.upload(std::vector{0});
    const Buffer out = device.upload(std::vector{1});
    group.barrier();
    Work receive = group.recv(in, 1 - group.rank(), 0, device.later());
    group.send(out, 1 - group.rank(), 0, device.now());
    device.finish(device.stream);
    const std::optional<Error> error = error_of([&] { receive.wait(); });
    expect(error &&
           std::string(error->what()).find("CUDA_DEVICE_MAX_CONNECTIONS") != std::string::npos);
  });
  expect(times_logged("still waiting") > 0);
}

void modes_must_agree() {
  Ranks ranks = in_stream_order("staged");
  ranks.options.cuda_wait = CudaWait::host;
  ranks.run([](Group& group, Device& device) {
    if (group.rank() == 0) detail::prefer_stream_order(group);
    expect_error(Cause::disagreement, {"in the host wait", "first such call"},
                 [&] { warm_up(group, device); });
  });
}

void add_stream_failures(std::vector<Case>& cases) {
  for (const std::string path : kPaths) {
    const auto add = [&](const auto&... arguments) { add_on(cases, path, arguments...); };
    add("different_graphs", "", different_graphs_are_an_error);
    add("graph_outlives_group", "", a_graph_may_outlive_its_group);
    add("driver_error", "seed=2", a_driver_error_while_enqueueing);
    for (const auto& [name, fault] :
         {std::pair("mismatch", Fault::mismatch), {"kill", Fault::kill}, {"stop", Fault::stop}}) {
      add(name, kDeepQueue, a_failure_releases_the_stream, fault, false);
      add(concat(name, "_in_replays"), kDeepQueue, a_failure_releases_the_stream, fault, true);
    }
  }
}

const Cases kStreamFailures(add_stream_failures);
const Cases kStreamFailureRules{
    {"stream/nccl/death_inside", Runs::anywhere, 2, "", a_death_inside_nccl},
    {"stream/device/failed_script", Runs::anywhere, 1, "", a_failed_script_writes_no_shared_memory},
    {"stream/any_source", Runs::on_test_driver, 2, "", a_receive_from_anyone_times_out},
    {"stream/failed_receive", Runs::on_test_driver, 2, "", a_failed_receive_is_poisoned},
    {"stream/failed_wait", Runs::on_test_driver, 2, "", a_wait_that_raises_orders_the_stream},
    {"stream/one_queue_deadlock", Runs::on_test_driver, 2, "one_queue=1",
     one_queue_names_its_deadlock},
    {"stream/modes_must_agree", Runs::on_test_driver, 2, "", modes_must_agree},
};

}  // namespace
}  // namespace sennit::test
