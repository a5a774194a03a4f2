// On every path, each collective leaves a GPU's memory exactly as it leaves the host's.
#include "base/codec.hpp"
#include "cuda/forms.hpp"
#include "cuda/tuning.hpp"
#include "sennit/detail.hpp"

namespace sennit::test {
namespace {

void compare(Group& group, Device& device, int form, DType dtype, Op op, std::size_t count) {
  const auto seed = (static_cast<std::uint64_t>(group.rank()) * kForms) + form;
  const Reduction reduction(op, 0.3 + group.rank());
  Data on_host = random_elements(dtype, Sides::arena_count(group.size(), count), seed);
  const Buffer arena = device.upload(on_host, dtype);
  const bool is_async = (seed + count + static_cast<std::size_t>(group.rank())) % 2 == 0;
  make_call(form, group, {group, arena, count}, reduction, is_async ? device.later() : device.now())
      .wait();
  if (detail::is_stream_ordered(group)) device.finish(device.stream);
  const Data on_device = device.download(arena);
  make_call(form, group, {group, {on_host.data(), arena.count, dtype}, count}, reduction, {});
  expect(same_bits(dtype, on_device, on_host),
         concat("form ", form, " on rank ", group.rank(), ", ", name(dtype), '[', count, "], ",
                name(op)));
  device.free_all();
}

// Sums of integers are the same in any order, which NCCL needs.
void every_form(const Ranks& ranks, const std::vector<std::size_t>& counts) {
  ranks.run([&](Group& group, Device& device) {
    for (const std::size_t count : counts) {
      for (int form = 0; form < kForms; ++form) {
        compare(group, device, form, DType::int32, Op::sum, count);
      }
    }
  });
}

void every_type(const Ranks& ranks) {
  ranks.run([&](Group& group, Device& device) {
    for (int number = 0; number < static_cast<int>(DType::object); ++number) {
      const auto dtype = static_cast<DType>(number);
      compare(group, device, 6 + (number % 10), dtype, Op::sum, 37);
      for (int op = 0; op <= static_cast<int>(last_of(Op{})); ++op) {
        if (!can_reduce(dtype, static_cast<Op>(op))) continue;
        compare(group, device, (number + op) % 3, dtype, static_cast<Op>(op), 37);
      }
    }
    // Over several rounds.
    compare(group, device, 0, DType::bfloat16, Op::premul_sum, 60'001);
    compare(group, device, 0, DType::complex128, Op::avg, 7001);
  });
}

Ranks in_order(Ranks ranks) {
  ranks.environment["SENNIT_CUDA_WAIT"] = "stream";
  return ranks;
}

struct Setting {
  const char* name;
  Ranks ranks;
  const char* path;  // as the log names it
  const char* options = "";
};

void add_collectives(std::vector<Case>& cases) {
  constexpr const char* kStaged = "use the staged path";
  constexpr const char* kDevice = "use the device path";
  constexpr const char* kNccl = "use NCCL 2";
  const std::vector<Setting> settings{
      {"staged", {{0, 0, 0}, "staged"}, kStaged},
      {"staged_two_hosts", {.gpus = {0, 0, 0, 0}, .hosts = 2}, kStaged},
      {"staged_not_unified", {{0, 1}}, kStaged, "unified=0 one_queue=1"},
      {"staged_not_pinned", {{0, 0}, "staged"}, kStaged, "pinning=0"},
      {"device", {{0, 0, 0}}, kDevice},
      {"device_processes", {.gpus = {0, 0}, .are_processes = true}, kDevice},
      {"device_peers", {{0, 1, 0, 1}}, kDevice},
      {"device_one_queue", {{0, 1, 2, 3, 4}}, kDevice, "one_queue=1 nccl_version=22605"},
      {"nccl", {{0, 1}}, kNccl},
      {"nccl_two_hosts", {.gpus = {0, 1, 2, 3}, .hosts = 2}, kNccl, "one_queue=1"},
      {"stream/staged", in_order({{0, 1, 2}, "staged"}), kStaged},
      {"stream/device", in_order({{0, 1, 2}, "device"}), kDevice},
      {"stream/nccl", in_order({{0, 1}}), kNccl},
      {"stream/staged_processes",
       in_order({.gpus = {0, 0}, .paths = "staged", .are_processes = true}), kStaged},
      {"stream/device_processes", in_order({.gpus = {0, 0}, .are_processes = true}), kDevice},
      {"stream/device_short_queue", in_order({{0, 1, 2, 3}, "device"}), kDevice,
       "one_queue=1 queue=4"},
  };
  for (const Setting& setting : settings) {
    const auto add = [&](const char* what, Runs where, const std::function<void()>& body) {
      cases.push_back({concat(setting.name, '/', what), where,
                       std::ranges::max(setting.ranks.gpus) + 1, setting.options, [=] {
                         if (setting.path == kNccl) need_nccl();
                         body();
                         const bool is_used = times_logged(setting.path) == 1;
                         if (!is_used && is_real() && times_logged("no peer access") > 0) {
                           skip("the GPUs have no direct links");
                         }
                         expect(is_used, setting.path);
                         expect(times_logged("warn") == 0);
                       }});
    };
    const Runs where = *setting.options != 0 ? Runs::on_test_driver : Runs::anywhere;
    add("forms", where, [ranks = setting.ranks] {
      every_form(ranks, ranks.gpus.size() > 3 ? std::vector<std::size_t>{6001}
                                              : std::vector<std::size_t>{0, 5, 30'011});
    });
    if (std::string_view(setting.name).find('_') != std::string_view::npos) continue;
    add("types", where, [ranks = setting.ranks] { every_type(ranks); });
    add("full_size", Runs::on_real_driver, [ranks = setting.ranks] {
      if (is_real()) cuda::tuning = {};
      const std::size_t count = (2 * cuda::tuning.half_bytes / sizeof(std::int32_t)) + 1001;
      ranks.run([count](Group& group, Device& device) {
        expect_right_sum(group, device, count);
        for (const int form : {2, 7, 15})
          compare(group, device, form, DType::int32, Op::sum, count / 16);
      });
    });
  }
}

void alone() {
  every_form({{0}}, {0, 30'011});
  every_type({{0}});
  every_form(in_order({{0}}), {0, 30'011});
  every_type(in_order({{0}}));
}

void scans() {
  for (const Ranks& ranks : {Ranks{{0}}, Ranks{{0, 0, 0}}, Ranks{{0, 0, 0}, "staged"}}) {
    for (const Ranks& chosen : {ranks, in_order(ranks)}) {
      chosen.run([](Group& group, Device& device) {
        for (const int form : {kScan, kExclusiveScan}) {
          compare(group, device, form, DType::bfloat16, Op::premul_sum, 60'001);
          compare(group, device, form, DType::float32, form == kScan ? Op::avg : Op::min, 37);
        }
      });
    }
  }
}

// The two ranks pass for two hosts, which is the only way to run NCCL there.
void nccl_on_one_gpu() {
  need_nccl();
  const Ranks ranks{.gpus = {0, 0},
                    .hosts = 2,
                    .are_processes = true,
                    .environment = {{"NCCL_IB_DISABLE", "1"}, {"NCCL_NVLS_ENABLE", "0"}}};
  every_form(ranks, {0, 5, 30'011});
  every_type(ranks);
  every_form(in_order(ranks), {0, 5, 30'011});
  expect(times_logged("use NCCL 2") == 3 && times_logged("warn") == 0);
}

const Cases kCollectives(add_collectives);
const Cases kOtherSizes{
    {.name = "alone/everything", .body = alone},
    {.name = "device/scans", .body = scans},
    {.name = "device/four_ranks",
     .where = Runs::on_real_driver,
     .body = [] { every_form({{0, 0, 0, 0}}, {100'003}); }},
    {.name = "nccl/one_gpu", .where = Runs::on_real_driver, .body = nccl_on_one_gpu},
};

}  // namespace
}  // namespace sennit::test
