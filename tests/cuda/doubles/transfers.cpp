// The test driver's functions for memory, copies and kernels.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <functional>

#include "cuda/cell.hpp"
#include "cuda/doubles/machine.hpp"
#include "cuda/kernels.hpp"

// NOLINTBEGIN(readability-identifier-naming): the driver's names
namespace sennit::test_gpu {

using namespace cuda;

namespace {

constexpr std::size_t kGranularity = 64 << 10;

// The kernels, compiled for the host.
struct HostKernel {
  std::string_view symbol;
  std::size_t scalar_size;
  void (*run)(const KernelArguments&, std::uint64_t, std::uint64_t);
};
template <class Format, class Signed>
void run_thread(const KernelArguments& call, std::uint64_t thread, std::uint64_t threads) {
  Reduce<Format, Signed>::run(call, thread, threads);
}
#define SENNIT_HOST_KERNEL(name, Format, Signed) \
  HostKernel{"sennit_reduce_" #name, sizeof(Format::Stored), run_thread<Format, Signed>},
constexpr std::array kHostKernels{SENNIT_FOR_EACH_FORMAT(SENNIT_HOST_KERNEL)};

View view_of(Pointer start, std::size_t bytes) {
  return machine().memory.view(current_gpu(), start, bytes);
}

// Adds work that writes to `target`, unless the link loses it.
int enqueue_write(Stream stream, const View& target, std::size_t bytes,
                  std::function<void()> work) {
  const Options& options = machine().options;
  const bool is_lost = current_gpu() == options.lose_from &&
                       target.block->owner == options.lose_to &&
                       std::cmp_greater(bytes, options.above);
  machine().enqueue(stream, [is_lost, hangs = options.hang != 0, work = std::move(work)] {
    if (!is_lost) work();
    return !is_lost || !hangs;
  });
  return kSuccess;
}

// Unless it is given, the block's address is read from the cell when the kernel runs.
int launch_move(MoveArguments call, std::uint64_t threads, Stream stream) {
  auto* cell = reinterpret_cast<Cell*>(call.cell);  // NOLINT(*-no-int-to-ptr)
  if (!machine().memory.is_pinned(cell, sizeof(Cell))) violation("a kernel's cell is not pinned");
  const auto reach = [gpu = current_gpu(), bytes = call.bytes](Pointer start) {
    auto* on_host = reinterpret_cast<std::byte*>(start);  // NOLINT(*-no-int-to-ptr)
    Memory& memory = machine().memory;
    return memory.is_pinned(on_host, bytes) ? View{nullptr, on_host}
                                            : memory.view(gpu, start, bytes);
  };
  machine().launch(
      stream, [=, data = reach(call.data), given = call.block != 0 ? reach(call.block) : View()] {
        Cell seen{};
        seen.failed = std::atomic_ref(cell->failed).load(std::memory_order_acquire);
        const bool reads_cell = seen.failed == 0 && call.move != Move::poison && call.block == 0;
        if (reads_cell) seen.address = reinterpret_cast<Pointer>(reach(cell->address).data);
        const MoveArguments on_host{reinterpret_cast<Pointer>(&seen),
                                    reinterpret_cast<Pointer>(given.data),
                                    reinterpret_cast<Pointer>(data.data), call.bytes, call.move};
        // Fewer threads do the same work, and the host's cache suffers less.
        const std::uint64_t few = std::min<std::uint64_t>(threads, 3);
        for (std::uint64_t thread = few; thread-- > 0;) Mover::run(on_host, thread, few);
        return true;
      });
  return kSuccess;
}

int launch_scan(ScanArguments call, Stream stream) {
  auto* cell = reinterpret_cast<Cell*>(call.cell);  // NOLINT(*-no-int-to-ptr)
  if (!machine().memory.is_pinned(cell, sizeof(Cell))) violation("a kernel's cell is not pinned");
  if (call.data % call.codes.scalar_size != 0) violation("a kernel's data is misaligned");
  machine().launch(stream, [call, data = view_of(call.data, call.bytes)]() mutable {
    constexpr std::uint64_t kThreads = 3;
    call.data = reinterpret_cast<Pointer>(data.data);
    for (std::uint64_t thread = 0; thread < kThreads; ++thread)
      NanScanner::run(call, thread, kThreads);
    return true;
  });
  return kSuccess;
}

int file_of(Allocation allocation) { return static_cast<int>(allocation); }

}  // namespace

TEST_GPU_API int cuMemAlloc_v2(Pointer* start, std::size_t bytes) {
  if (const int error = enter(Needs::no_capture)) return error;
  if (bytes == 0) return kInvalidValue;
  *start = machine().memory.allocate(current_gpu(), bytes);
  return kSuccess;
}

TEST_GPU_API int cuMemFree_v2(Pointer start) {
  if (const int error = enter(Needs::no_capture)) return error;
  machine().scheduler.drain(machine().memory.owner(start));
  machine().memory.remove(start, 0);
  return kSuccess;
}

TEST_GPU_API int cuMemAllocAsync(Pointer* start, std::size_t bytes, Stream stream) {
  if (const int error = enter(Needs::context)) return error;
  Machine::own(stream);
  *start = machine().memory.allocate(current_gpu(), bytes);
  return kSuccess;
}

// Memory that a graph frees lasts as long as the graph.
TEST_GPU_API int cuMemFreeAsync(Pointer start, Stream stream) {
  if (const int error = enter(Needs::context)) return error;
  const auto remove = [start](void* /*nothing*/) { machine().memory.remove(start, 0); };
  if (const auto capture = machine().captures.find(Machine::own(stream))) {
    capture->graph->objects.emplace_back(nullptr, remove);
  } else {
    machine().enqueue(stream, [remove] {
      remove(nullptr);
      return true;
    });
  }
  return kSuccess;
}

TEST_GPU_API int cuMemHostAlloc(void** start, std::size_t bytes, unsigned flags) {
  if (const int error = enter(Needs::no_capture)) return error;
  if (machine().options.pinning == 0) return kOutOfMemory;
  if (flags != kHostAllocPortable) violation("memory would be pinned for one context only");
  machine().add_to("pinned bytes", static_cast<std::int64_t>(bytes));
  *start = machine().memory.allocate_pinned(bytes);
  return kSuccess;
}

TEST_GPU_API int cuMemFreeHost(void* start) {
  if (const int error = enter(Needs::no_capture)) return error;
  machine().scheduler.drain(current_gpu());
  machine().memory.free_pinned(start);
  return kSuccess;
}

TEST_GPU_API int cuMemHostRegister_v2(void* start, std::size_t bytes, unsigned /*flags*/) {
  if (const int error = enter(Needs::context)) return error;
  machine().memory.pin(start, bytes);
  return kSuccess;
}

TEST_GPU_API int cuMemHostUnregister(void* start) {
  if (const int error = enter(Needs::context)) return error;
  machine().memory.unpin(start);
  return kSuccess;
}

// Pinned memory is read when the copy runs, and other memory at once.
TEST_GPU_API int cuMemcpyHtoDAsync_v2(Pointer to, const void* from, std::size_t bytes,
                                      Stream stream) {
  if (const int error = enter(Needs::context)) return error;
  std::string taken;
  if (!machine().memory.is_pinned(from, bytes)) taken.assign(static_cast<const char*>(from), bytes);
  const View target = view_of(to, bytes);
  return enqueue_write(stream, target, bytes, [=] {
    std::memcpy(target.data, taken.empty() ? from : taken.data(), bytes);
  });
}

TEST_GPU_API int cuMemcpyDtoHAsync_v2(void* to, Pointer from, std::size_t bytes, Stream stream) {
  if (const int error = enter(Needs::context)) return error;
  const std::uint64_t work = machine().enqueue(stream, [=, source = view_of(from, bytes)] {
    std::memcpy(to, source.data, bytes);
    return true;
  });
  if (!machine().memory.is_pinned(to, bytes)) machine().scheduler.await(work);
  return kSuccess;
}

TEST_GPU_API int cuMemcpyDtoDAsync_v2(Pointer to, Pointer from, std::size_t bytes, Stream stream) {
  if (const int error = enter(Needs::context)) return error;
  if (to < from + bytes && from < to + bytes) violation("a copy overlaps itself");
  const View target = view_of(to, bytes);
  return enqueue_write(stream, target, bytes, [=, source = view_of(from, bytes)] {
    std::memcpy(target.data, source.data, bytes);
  });
}

TEST_GPU_API int cuMemGetAllocationGranularity(std::size_t* unit,
                                               const AllocationProperties* /*properties*/,
                                               int /*which*/) {
  if (const int error = enter(Needs::context)) return error;
  *unit = kGranularity;
  return machine().options.unified != 0 ? kSuccess : kNotSupported;
}

TEST_GPU_API int cuMemCreate(Allocation* allocation, std::size_t bytes,
                             const AllocationProperties* properties, std::uint64_t /*flags*/) {
  if (const int error = enter(Needs::context)) return error;
  if (bytes % kGranularity != 0) return kInvalidValue;
  const int gpu = machine().gpu_of(properties->location.device);
  *allocation = static_cast<Allocation>(Memory::create_file(gpu, bytes));
  machine().add_to("shared allocations", 1);
  return kSuccess;
}

TEST_GPU_API int cuMemRelease(Allocation allocation) {
  if (close(file_of(allocation)) != 0) violation("an allocation was released twice");
  machine().add_to("shared allocations", -1);
  return kSuccess;
}

TEST_GPU_API int cuMemExportToShareableHandle(void* handle, Allocation allocation, int /*type*/,
                                              std::uint64_t /*flags*/) {
  if (const int error = enter(Needs::context)) return error;
  *static_cast<int*>(handle) = dup(file_of(allocation));
  return kSuccess;
}

// As with a real driver, the memory of a GPU that this process cannot see is out of reach.
TEST_GPU_API int cuMemImportFromShareableHandle(Allocation* allocation, void* handle,
                                                int /*type*/) {
  if (const int error = enter(Needs::context)) return error;
  const auto file = static_cast<int>(reinterpret_cast<std::uintptr_t>(handle));
  if (std::ranges::count(machine().visible, Memory::owner_of_file(file)) == 0)
    return kInvalidDevice;
  *allocation = static_cast<Allocation>(fcntl(file, F_DUPFD_CLOEXEC, 0));
  machine().add_to("shared allocations", 1);
  return kSuccess;
}

TEST_GPU_API int cuMemAddressReserve(Pointer* start, std::size_t bytes, std::size_t /*alignment*/,
                                     Pointer /*hint*/, std::uint64_t /*flags*/) {
  if (const int error = enter(Needs::context)) return error;
  *start = machine().memory.reserve(bytes);
  return kSuccess;
}

TEST_GPU_API int cuMemAddressFree(Pointer start, std::size_t bytes) {
  machine().memory.unreserve(start, bytes);
  return kSuccess;
}

TEST_GPU_API int cuMemMap(Pointer start, std::size_t bytes, std::size_t offset,
                          Allocation allocation, std::uint64_t /*flags*/) {
  if (const int error = enter(Needs::context)) return error;
  if (offset != 0) return kNotSupported;
  machine().memory.map(start, bytes, file_of(allocation));
  return kSuccess;
}

// It does not wait for work that uses the memory.
TEST_GPU_API int cuMemUnmap(Pointer start, std::size_t bytes) {
  machine().memory.remove(start, bytes);
  return kSuccess;
}

TEST_GPU_API int cuMemSetAccess(Pointer start, std::size_t bytes, const Access* access,
                                std::size_t /*count*/) {
  if (const int error = enter(Needs::context)) return error;
  const int gpu = machine().gpu_of(access->location.device);
  if (machine().options.peers == 0 && machine().memory.owner(start) != gpu) return kInvalidDevice;
  machine().memory.admit(start, bytes, gpu);
  return kSuccess;
}

TEST_GPU_API int cuModuleLoadData(Module* module, const void* image) {
  if (const int error = enter(Needs::context)) return error;
  machine().scheduler.drain(current_gpu());
  *module = machine().keep<OpaqueModule>(current_gpu(), static_cast<const char*>(image));
  return kSuccess;
}

TEST_GPU_API int cuModuleGetFunction(Kernel* kernel, Module module, const char* symbol) {
  if (const int error = enter(Needs::context)) return error;
  const auto* known = std::ranges::find(kHostKernels, symbol, &HostKernel::symbol);
  const bool is_mover = std::string_view(symbol) == "sennit_move";
  const bool is_scanner = std::string_view(symbol) == "sennit_scan_for_nan";
  const std::size_t size = is_mover     ? sizeof(MoveArguments)
                           : is_scanner ? sizeof(ScanArguments)
                                        : sizeof(KernelArguments);
  const std::string heading = std::string(".entry ") + symbol + "(\n.param .align 8 .b8 " + symbol +
                              "_param_0[" + std::to_string(size) + "]";
  const std::boyer_moore_horspool_searcher searcher(heading.begin(), heading.end());
  const auto& text = module->text;
  if ((known == kHostKernels.end() && !is_mover && !is_scanner) ||
      std::search(text.begin(), text.end(), searcher) == text.end()) {
    return kNotFound;
  }
  // The mover and then the scanner are numbered after the reductions.
  *kernel = machine().keep<OpaqueKernel>(
      module->gpu, static_cast<std::size_t>(known - kHostKernels.begin()) + (is_scanner ? 1 : 0));
  return kSuccess;
}

TEST_GPU_API int cuLaunchKernel(Kernel kernel, unsigned blocks, unsigned /*y*/, unsigned /*z*/,
                                unsigned block_size, unsigned /*y*/, unsigned /*z*/,
                                unsigned /*shared*/, Stream stream, void** parameters,
                                void** /*extra*/) {
  if (const int error = enter(Needs::context)) return error;
  if (kernel->gpu != current_gpu()) violation("a kernel was launched in another context");
  if (blocks == 0 || block_size == 0) return kInvalidValue;
  const std::uint64_t threads = std::uint64_t{blocks} * block_size;
  if (kernel->format == kHostKernels.size()) {
    return launch_move(*static_cast<const MoveArguments*>(parameters[0]), threads, stream);
  }
  if (kernel->format > kHostKernels.size()) {
    return launch_scan(*static_cast<const ScanArguments*>(parameters[0]), stream);
  }
  const HostKernel& code = kHostKernels[kernel->format];
  KernelArguments call = *static_cast<const KernelArguments*>(parameters[0]);
  if (call.input % kVectorBytes != 0 || call.stride % kVectorBytes != 0 ||
      call.output % code.scalar_size != 0 || call.factor % sizeof(double) != 0) {
    violation("a kernel's address is misaligned");
  }
  const std::size_t bytes = call.scalars * code.scalar_size;
  const std::size_t read = (bytes + kVectorBytes - 1) / kVectorBytes * kVectorBytes;
  std::vector<View> views{view_of(call.output, bytes)};
  for (std::uint64_t rank = 0; rank < call.ranks; ++rank) {
    views.push_back(view_of(call.input + (rank * call.stride), read));
    if (call.factor != 0)
      views.push_back(view_of(call.factor + (rank * call.stride), sizeof(double)));
  }
  call.output = reinterpret_cast<std::uint64_t>(views[0].data);
  call.input = reinterpret_cast<std::uint64_t>(views[1].data);
  if (call.factor != 0) call.factor = reinterpret_cast<std::uint64_t>(views[2].data);
  return enqueue_write(stream, views[0], bytes, [call, views, threads, run = code.run] {
    for (std::uint64_t thread = threads; thread-- > 0;) run(call, thread, threads);
  });
}

}  // namespace sennit::test_gpu
// NOLINTEND(readability-identifier-naming)
