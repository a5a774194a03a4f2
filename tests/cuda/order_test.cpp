// How CUDA calls are ordered with streams, with each other and with the rest of a program.
#include <filesystem>
#include <numeric>

#include "cuda/harness.hpp"
#include "cuda/tuning.hpp"

namespace sennit::cuda {
extern const char* const kPtx;
}

namespace sennit::test {
namespace {

using Ints = std::vector<std::int32_t>;

Ints counting(std::size_t count, int first) {
  Ints values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

void waits_for_the_stream(Group& group, Device& device) {
  for (const bool is_default : {false, true}) {
    const Buffer data = device.upload(Ints{0, 0});
    const Buffer late = device.upload(Ints{1, group.rank()});
    device.finish(device.stream);
    if (is_default) device.stream = nullptr;
    std::optional<Gate> gate(std::in_place, device);
    device.copy(data, late);
    Work work = is_default
                    ? group.all_reduce(data, Op::sum, device.later())
                    : group.enqueue([&] { group.all_reduce(data); }, data.device, device.stream);
    std::this_thread::sleep_for(20ms);
    gate.reset();
    work.wait();
    expect(device.holds(data, Ints{2, 1}));
  }
}

// Each call reads what the one before wrote, on another path where there is one.
void calls_keep_their_order(Group& group, Device& device) {
  const Buffer data = device.upload(Ints{1, group.rank()});
  for (int call = 0; call < 10; ++call) {
    group.all_reduce(data, call % 2 == 0 ? Op::sum : Op::bor, device.later());
  }
  group.barrier();
  expect(device.holds(data, Ints{32, 16}), "a barrier comes after the calls before it");
  Work sum = group.all_reduce(data, Op::sum, device.later());
  group.barrier({.async = true}).wait();
  expect(sum.done() && calls_started(group) == 13);
}

void callbacks_and_bodies_make_calls(Group& group, Device& device) {
  const Buffer data = device.upload(Ints{1, group.rank()});
  Work first = group.all_reduce(data, Op::sum, device.later());
  first.then(
      [&](const auto& /*error*/) { group.all_reduce(data, Op::product, device.later()).wait(); });
  group.enqueue([&] { group.all_reduce(data, Op::sum, device.now()); }, device.gpu.ordinal);
  group.all_reduce(data, Op::product, device.now());
  expect(device.holds(data, Ints{64, 4}));
}

// The ranks make them in opposite orders.
void sequences_and_groups_are_independent(Group& group, Device& device) {
  Group other = group.subgroup(std::array{0, 1}, {.name = "other"});
  for (int round = 0; round < 10; ++round) {
    const Buffer first = device.upload(Ints{round});
    const Buffer second = device.upload(Ints{7});
    std::int32_t on_host = 1;
    std::vector<std::function<Work()>> calls{
        [&] { return group.all_reduce(first, Op::sum, device.later()); },
        [&] { return group.all_reduce(std::span(&on_host, 1), Op::sum, {.async = true}); },
        [&] { return other.all_reduce(second, Op::sum, device.later()); }};
    if (group.rank() == 1) std::ranges::reverse(calls);
    std::array works{calls[0](), calls[1](), calls[2]()};
    for (Work& work : works) work.wait();
    expect(device.holds(first, Ints{2 * round}) && device.holds(second, Ints{14}) && on_host == 2);
  }
}

// Each of these waits for the whole GPU, or for room in its queue.
void the_gpu_stays_usable_while_a_rank_is_late(Group& group, Device& device) {
  expect_right_sum(group, device, 10);
  const Buffer data = device.upload(Ints{1});
  if (group.rank() == 1) group.recv({}, 0);
  Work work = group.all_reduce(data, Op::sum, device.later());
  if (group.rank() == 0) {
    Device other(device.gpu.ordinal);
    const Buffer from = other.upload(Ints{1, 2});
    for (int i = 0; i < (is_real() ? 5000 : 200); ++i)
      device.copy(from.slice(0, 1), from.slice(1, 1));
    cuda::Module module = nullptr;
    device.call("cuModuleLoadData", &module, cuda::kPtx);
    device.finish(device.stream);
    other.free_all();
    expect(!work.done());
    group.send({}, 1);
  }
  work.wait();
  expect(device.holds(data, Ints{2}));
}

void messages_are_matched_in_order(Group& group, Device& device) {
  const int other = 1 - group.rank();
  const std::vector<std::size_t> counts{50'001, 0,      1,      16'384, 16'385,
                                        3,      20'000, 24'576, 17'000, 40'000};
  std::vector<Buffer> outputs;
  std::vector<Work> works;
  for (const std::size_t count : counts) {
    const Buffer input = device.upload(counting(count, group.rank()));
    works.push_back(group.send(input, other, 5, device.later()));
  }
  for (const std::size_t count : counts) {
    outputs.push_back(device.upload(Ints(count)));
    works.push_back(
        group.recv(outputs.back(), count % 2 == 0 ? other : kAnySource, 5, device.later()));
  }
  for (Work& work : works) work.wait();
  expect(works.back().source() == other);
  for (const Buffer& output : outputs) expect(device.holds(output, counting(output.count, other)));
}

void messages_need_only_their_two_ranks(Group& group, Device& device) {
  const Buffer small = device.upload(counting(16'384, group.rank()));
  const Buffer large = device.upload(counting(70'000, group.rank()));
  const Buffer own = device.upload(Ints(large.count));
  Work to_self = group.send(large, group.rank(), 0, device.later());
  group.recv(own, group.rank(), 0, device.now());
  to_self.wait();
  expect(device.holds(own, counting(own.count, group.rank())));
  // A short send needs no receive, and keeps its place among those of host memory.
  std::int32_t on_host = group.rank();
  if (group.rank() == 0) {
    group.send(small, 1, 1, device.now());
    group.send(std::span(&on_host, 1), 1, 1);
    group.send(large, 1, 2, device.now());
    return;
  }
  const MessageInfo next = group.probe(0, 2).value_or(MessageInfo{});
  expect(next.count == large.count && next.dtype == large.dtype && next.on_device);
  expect(group.recv(large, kAnySource, 2, device.now()).source() == 0);
  expect(group.recv(small, 0, kAnyTag, device.now()).tag() == 1);
  group.recv(std::span(&on_host, 1), 0, 1);
  expect(device.holds(small, counting(small.count, 0)) && on_host == 0);
  expect(device.holds(large, counting(large.count, 0)) && calls_started(group) == 0);
}

void add_orders(std::vector<Case>& cases) {
  using Body = void (*)(Group&, Device&);
  const std::vector<std::pair<const char*, Body>> bodies{
      {"stream", waits_for_the_stream},
      {"sequence", calls_keep_their_order},
      {"callbacks", callbacks_and_bodies_make_calls},
      {"independence", sequences_and_groups_are_independent},
      {"late_rank", the_gpu_stays_usable_while_a_rank_is_late},
      {"messages", messages_are_matched_in_order},
      {"message_rules", messages_need_only_their_two_ranks}};
  for (const auto& [name, body] : bodies) {
    for (const Ranks& ranks :
         {Ranks{{0, 0}, "staged"}, {{0, 0}, "device"}, {{0, 1}, "nccl,device"}}) {
      const bool is_message = std::string_view(name).starts_with("message");
      const auto run = [ranks, is_message, body = body] {
        ranks.run(body);
        const bool is_direct = times_logged("rank 0 use the device path") > 0;
        const bool may_lack_links = is_real() && ranks.gpus.back() > 0;
        expect(!is_message || may_lack_links || is_direct == (ranks.paths != "staged"));
        expect(times_logged("warn") == 0);
      };
      cases.push_back({concat(split_list(ranks.paths).front(), "/order/", name), Runs::anywhere,
                       ranks.gpus.back() + 1, ranks.paths == "staged" ? "" : "one_queue=1", run});
    }
  }
}

// However large the buffers, and however many calls run at once.
void pinned_memory_is_bounded() {
  static_assert(cuda::Tuning().block_bytes * cuda::Tuning().most_pinned_blocks < 128 << 20);
  Ranks{{0, 0}, "staged"}.run([](Group& group, Device& device) {
    expect_right_sum(group, device, 1 << 20);
    const Buffer data = device.upload(counting(40 * 30'000, group.rank()));
    std::vector<Work> works;
    for (std::size_t tag = 0; tag < 40; ++tag) {
      const Buffer part = data.slice(tag * 30'000, 30'000);
      works.push_back(group.rank() == 0 ? group.send(part, 1, 0, device.later())
                                        : group.recv(part, 0, 0, device.later()));
    }
    for (Work& work : works) work.wait();
    expect(device.holds(data, counting(data.count, 0)));
  });
  const auto pinned = static_cast<std::size_t>(controls().count("pinned bytes"));
  expect(pinned > 0 && pinned <= cuda::tuning.block_bytes * cuda::tuning.most_pinned_blocks);
}

// Every send has found its receive, and waits for the stream.
void messages_share_one_thread() {
  Ranks{.gpus = {0, 0}, .are_processes = true}.run([](Group& group, Device& device) {
    constexpr std::size_t kMessages = 100;
    constexpr std::size_t kCount = 20'000;
    const auto threads = [] {
      return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
    };
    const Buffer data = device.upload(counting(kMessages * kCount, group.rank()));
    device.finish(device.stream);
    const auto before = threads();
    std::vector<Work> works;
    {
      std::optional<Gate> gate;
      if (group.rank() == 0) gate.emplace(device);
      for (std::size_t tag = 0; tag < kMessages; ++tag) {
        const Buffer part = data.slice(tag * kCount, kCount);
        works.push_back(group.rank() == 0 ? group.send(part, 1, 0, device.later())
                                          : group.recv(part, 0, 0, device.later()));
      }
      group.barrier();
      std::this_thread::sleep_for(100ms);
      expect(threads() - before <= 3, concat(threads() - before, " more threads"));
    }
    for (Work& work : works) work.wait();
    expect(device.holds(data, counting(data.count, 0)));
  });
}

void host_calls_leave_the_driver_alone() {
  Job{placed(2)}.run([](Group& group) {
    float value = 1;
    group.all_reduce(std::span(&value, 1));
    group.barrier();
  });
  expect(controls().count("cuInit") == 0);
}

const Cases kOrders(add_orders);
const Cases kResources{
    {.name = "staged/pinned_memory",
     .where = Runs::on_test_driver,
     .body = pinned_memory_is_bounded},
    {.name = "device/message_threads", .options = "queue=1024", .body = messages_share_one_thread},
    {.name = "host/no_driver",
     .where = Runs::on_test_driver,
     .body = host_calls_leave_the_driver_alone},
};

}  // namespace
}  // namespace sennit::test
