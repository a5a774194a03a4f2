// sennit-bench: times each operation at each size through the public API, and checks its results.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "base/json.hpp"
#include "gpu.hpp"
#include "launch.hpp"
#include "operations.hpp"
#include "options.hpp"
#include "pattern.hpp"
#include "sennit/detail.hpp"

namespace sennit::bench {
namespace {

// A cell's time is the median of this many batches, each timed on the slowest rank.
constexpr std::size_t kBatches = 9;
constexpr double kBatchSeconds = 0.02;
constexpr std::size_t kPage = 4096;

struct Free {
  void operator()(void* memory) const { std::free(memory); }  // NOLINT(*-no-malloc)
};

std::unique_ptr<void, Free> allocate(std::size_t bytes) {
  std::unique_ptr<void, Free> memory(
      std::aligned_alloc(kPage, (bytes + kPage - 1) / kPage * kPage));
  if (!memory)
    throw std::runtime_error("cannot allocate " + std::to_string(bytes) +
                             " bytes: give smaller --sizes");
  return memory;
}

// Every rank gets at least one element.
std::size_t count_for(std::size_t size, const Options& options) {
  return std::max<std::size_t>(size / size_of(options.dtype), options.ranks);
}

std::size_t largest_buffer(const Options& options) {
  return count_for(std::ranges::max(options.sizes), options) * size_of(options.dtype);
}

void check_memory_suffices(const Options& options) {
  const std::size_t needed = 2 * largest_buffer(options) * options.ranks;
  const auto present = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (needed <= present) return;
  throw std::invalid_argument("the buffers need " + std::to_string(needed >> 20) +
                              " MiB and this host has " + std::to_string(present >> 20) +
                              ": give smaller --sizes or fewer --ranks");
}

// With --device cuda, the GPU's copies of a cell's buffers. The host's are filled and checked.
// Without it, the calls use the host's buffers, and this does nothing.
class DeviceBuffers {
 public:
  DeviceBuffers(int rank, const Options& options) {
    if (!options.on_gpu) return;
    in_.emplace(rank, largest_buffer(options));
    out_.emplace(rank, largest_buffer(options));
  }

  [[nodiscard]] Cell upload(Cell cell) const {
    if (!in_ || !out_) return cell;
    in_->upload(cell.in);
    out_->upload(cell.out);
    cell.in = in_->buffer_like(cell.in);
    cell.out = out_->buffer_like(cell.out);
    return cell;
  }
  void download(const Cell& cell) const {
    if (!in_ || !out_) return;
    in_->download(cell.in);
    out_->download(cell.out);
  }

 private:
  std::optional<GpuMemory> in_;
  std::optional<GpuMemory> out_;
};

double time_batch(const Operation& operation, const Cell& cell, int calls) {
  cell.group.barrier();
  const auto start = std::chrono::steady_clock::now();
  for (int turn = 0; turn < calls; ++turn) operation.call(cell, turn);
  double seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
  cell.group.all_reduce(std::span(&seconds, 1), Op::max);
  return seconds;
}

double seconds_per_call(const Operation& operation, const Cell& on_host,
                        const DeviceBuffers& device) {
  // Zeros, because repeated sums in place would soon make infinities of anything else.
  std::memset(on_host.in.data, 0, on_host.in.bytes());
  std::memset(on_host.out.data, 0, on_host.out.bytes());
  const Cell cell = device.upload(on_host);
  time_batch(operation, cell, 2);
  const int calls = 2 + static_cast<int>(kBatchSeconds / time_batch(operation, cell, 4));
  std::array<double, kBatches> times{};
  for (double& time : times) time = time_batch(operation, cell, calls);
  std::ranges::sort(times);
  return times[kBatches / 2];
}

// The wrong elements on all ranks, after one call on real data.
std::uint64_t count_wrong(const Operation& operation, const Cell& cell,
                          const DeviceBuffers& device) {
  if (operation.count_wrong == nullptr) return 0;
  const Pattern pattern(cell.in.dtype, cell.ranks);
  pattern.fill(cell.in, cell.rank);
  std::memset(cell.out.data, 0xFF, cell.out.bytes());
  const int turn = cell.ranks - 1;
  operation.call(device.upload(cell), turn);
  device.download(cell);
  std::uint64_t wrong = operation.count_wrong(cell, pattern, turn);
  cell.group.all_reduce(std::span(&wrong, 1));
  return wrong;
}

struct Measurement {
  const Operation* operation;
  std::size_t size;
  double seconds = 0;
  std::uint64_t wrong = 0;
};

std::vector<Measurement> plan(const Options& options) {
  std::vector<Measurement> measurements;
  for (const Operation* operation : options.operations) {
    if (operation->count_wrong == nullptr) {
      measurements.push_back({operation, 0});
      continue;
    }
    for (const std::size_t size : options.sizes) measurements.push_back({operation, size});
  }
  return measurements;
}

void report(const Measurement& measured, std::size_t cells, const Options& options) {
  const std::string operation(measured.operation->name);
  const double microseconds = measured.seconds * 1e6;
  if (options.plain) {
    std::printf("%s %zu %.3f\n", operation.c_str(), measured.size, microseconds);
  } else {
    const std::size_t bytes =
        measured.size == 0 ? 0 : count_for(measured.size, options) * size_of(options.dtype);
    const double bandwidth = static_cast<double>(bytes) / measured.seconds;
    const double bus_bandwidth = bandwidth * measured.operation->bus_factor(options.ranks);
    const std::string line = json::object({{"operation", json::text(operation)},
                                           {"size", json::number(measured.size)},
                                           {"microseconds", json::number(microseconds, 4)},
                                           {"algorithm_bandwidth", json::number(bandwidth, 0)},
                                           {"bus_bandwidth", json::number(bus_bandwidth, 0)},
                                           {"wrong", json::number(measured.wrong)},
                                           {"cells", json::number(cells)}});
    std::puts(line.c_str());
  }
  std::fflush(stdout);
}

// A link starts on TCP, and gains its RDMA connections while it is in use. No time of TCP's may be
// shown as RDMA's.
void await_rdma(Group& group) {
  const auto until = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  const std::vector<char> sent(group.size());
  std::vector<char> received(group.size());
  for (std::array is_ready_and_early{false, true}; !is_ready_and_early[0];) {
    if (!is_ready_and_early[1])
      throw std::runtime_error("the links do not use RDMA: see `sennit doctor`");
    group.all_to_all(std::span(sent), std::span(received));
    is_ready_and_early = {detail::uses_only_rdma(group), std::chrono::steady_clock::now() < until};
    group.all_reduce(std::span(is_ready_and_early), Op::min);
  }
}

void run_rank(Group& group, const Options& options) {
  const auto in = allocate(largest_buffer(options));
  const auto out = allocate(largest_buffer(options));
  const DeviceBuffers device(group.rank(), options);
  std::vector<Measurement> measurements = plan(options);
  std::string faults;
  for (Measurement& measured : measurements) {
    const std::size_t count = count_for(measured.size, options);
    const Cell cell{.group = group,
                    .rank = group.rank(),
                    .ranks = group.size(),
                    .in = {in.get(), count, options.dtype},
                    .out = {out.get(), count, options.dtype},
                    .share = count / group.size()};
    if (options.link == "rdma") await_rdma(group);
    measured.seconds = seconds_per_call(*measured.operation, cell, device);
    measured.wrong = count_wrong(*measured.operation, cell, device);
    if (group.rank() != 0) continue;
    report(measured, measurements.size(), options);
    if (measured.wrong == 0) continue;
    faults.append("\n  ").append(measured.operation->name);
    faults += " of " + std::to_string(measured.size) + " bytes: " + std::to_string(measured.wrong);
  }
  if (!faults.empty()) throw std::runtime_error("some elements were wrong:" + faults);
}

void run(const Options& options) {
  if (options.help) {
    std::fputs(usage().c_str(), stdout);
    return;
  }
  check_memory_suffices(options);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread
  if (!options.link.empty()) setenv("SENNIT_LINKS", options.link.c_str(), 1);
  launch(options.ranks, [&options](Group& group) { run_rank(group, options); });
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  try {
    sennit::bench::run(
        sennit::bench::parse_options(std::vector<std::string_view>(argv + 1, argv + argc)));
    return 0;
  } catch (const std::invalid_argument& error) {
    std::fprintf(stderr, "sennit bench: %s\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "sennit bench: %s\n", error.what());
    return 1;
  }
}
