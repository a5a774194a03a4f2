#include "cuda/gpu.hpp"

#include <algorithm>
#include <map>
#include <memory>

#include "base/error.hpp"
#include "base/per_process.hpp"
#include "cuda/kernels.hpp"
#include "cuda/pinned.hpp"

namespace sennit::cuda {

extern const char* const kPtx;  // the text of kernels.ptx

namespace {

constexpr unsigned kThreadsPerBlock = 256;
constexpr unsigned kBlocksPerMultiprocessor = 4;  // as many as the registers of any GPU hold

// A message's move is bound by PCIe or NVLink, which these fill, and the rest of the GPU is left to
// the user.
constexpr unsigned kMostMoveBlocks = 32;

template <class Query, class Handle>
bool is_ready(const Query& query, Handle handle) {
  const int result = query.unchecked(handle);
  if (result != kNotReady) Driver::check(query.symbol, result);
  return result == kSuccess;
}

struct OpenGpus {
  std::mutex mutex;
  std::map<int, std::unique_ptr<Gpu>> by_ordinal;
};

struct KernelName {
  DType format;
  const char* symbol;
};
#define SENNIT_KERNEL_NAME(name, ...) KernelName{DType::name, "sennit_reduce_" #name},
constexpr std::array kKernelNames{SENNIT_FOR_EACH_FORMAT(SENNIT_KERNEL_NAME)};
#undef SENNIT_KERNEL_NAME

DType format_of(DType dtype) {
  using enum DType;
  switch (dtype) {
      // clang-format off
    case int8:       return uint8;
    case int16:      return uint16;
    case int32:      return uint32;
    case int64:      return uint64;
    case complex32:  return float16;
    case complex64:  return float32;
    case complex128: return float64;
    default:         return dtype;
      // clang-format on
  }
}

Combine combine_for(DType dtype, Op op) {
  using enum Combine;
  const bool is_complex = dtype >= DType::complex32;
  const bool is_signed = dtype >= DType::int8 && dtype <= DType::int64;
  switch (op) {
      // clang-format off
    case Op::product: return is_complex ? complex_product : product;
    case Op::min:     return is_signed ? signed_min : min;
    case Op::max:     return is_signed ? signed_max : max;
    case Op::avg:     return is_signed ? signed_sum : sum;
    case Op::band:    return bit_and;
    case Op::bor:     return bit_or;
    case Op::bxor:    return bit_xor;
    default:          return dtype == DType::boolean ? bit_or : sum;
      // clang-format on
  }
}

}  // namespace

Identity::Identity(const Driver& driver, int ordinal) {
  driver.device(&device, ordinal);
  driver.device_uuid(&id.uuid, device);
  std::array<char, 256> text{};
  driver.device_name(text.data(), text.size() - 1, device);
  name = text.data();
  id.is_mig = name.find(" MIG ") != std::string::npos;  // as in "NVIDIA H100 PCIe MIG 1g.10gb"
  if (driver.device_bus.unchecked(text.data(), text.size() - 1, device) == kSuccess) {
    bus = lower_case(text.data());
  }
}

std::string GpuId::text() const {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text = is_mig ? "MIG" : "GPU";
  for (std::size_t i = 0; i < uuid.size(); ++i) {
    if (i % 2 == 0 && i != 2 && i <= 10) text += '-';
    text += {kDigits[uuid[i] / 16], kDigits[uuid[i] % 16]};
  }
  return text;
}

Gpu::Current::Current(const Gpu& gpu) : driver_(gpu.driver), relaxed_(driver_) {
  driver_.push_context(gpu.context_);
}

Gpu::Current::~Current() {
  Context popped = nullptr;
  driver_.pop_context.unchecked(&popped);
}

Gpu& Gpu::open(int ordinal) {
  auto& open = per_process<OpenGpus>();
  const std::scoped_lock lock(open.mutex);
  if (!open.by_ordinal.contains(ordinal)) {
    const Driver& driver = Driver::load();
    int count = 0;
    driver.device_count(&count);
    if (ordinal < 0 || ordinal >= count) {
      refuse("a buffer is on CUDA device ", ordinal, ", but this process sees devices 0 to ",
             count - 1);
    }
    open.by_ordinal.emplace(ordinal, new Gpu(driver, ordinal));
  }
  return *open.by_ordinal[ordinal];
}

Gpu::Gpu(const Driver& driver, int ordinal)
    : driver(driver),
      ordinal(ordinal),
      identity(driver, ordinal),
      is_unified(attribute(kUnifiedAddressing) != 0),
      can_share(is_unified && attribute(kVirtualMemory) != 0 && attribute(kPosixDescriptors) != 0),
      most_blocks_(kBlocksPerMultiprocessor *
                   static_cast<unsigned>(std::max(attribute(kMultiprocessorCount), 1))) {
  driver.retain_context(&context_, identity.device);
}

// Returns zero for an attribute that the driver does not know.
int Gpu::attribute(int which) const {
  int value = 0;
  return driver.device_attribute.unchecked(&value, which, identity.device) == kSuccess ? value : 0;
}

// The stream does not synchronise with the default stream, and has the highest priority, so that
// its kernels go ahead of the user's computation.
Stream Gpu::take_stream() {
  if (const auto spare = streams.take()) return *spare;
  int lowest = 0;
  int highest = 0;
  driver.priority_range(&lowest, &highest);
  Stream stream = nullptr;
  driver.create_stream(&stream, kStreamNonBlocking, highest);
  return stream;
}

Event Gpu::take_event() {
  if (const auto spare = events.take()) return *spare;
  Event event = nullptr;
  driver.create_event(&event, kEventDisableTiming);
  return event;
}

bool Gpu::has_passed(Event event) const { return is_ready(driver.query_event, event); }
bool Gpu::is_idle(Stream stream) const { return is_ready(driver.query_stream, stream); }

bool Gpu::has_stopped(Stream stream) const {
  return driver.query_stream.unchecked(stream) != kNotReady;
}

// A wait refers to the event's latest record, so the event can be used again at once.
void Gpu::order_after(Stream stream, Stream other) {
  Event event = take_event();
  driver.record_event(event, other);
  driver.wait_event(stream, event, 0);
  events.give(event);
}

void Gpu::prepare_for_stream_order() {
  if (is_prepared_.load(std::memory_order_acquire)) return;
  if (!is_unified || attribute(kWideStreamOperations) == 0) {
    throw Error(Cause::system, "its GPU lacks unified addressing or 64-bit stream operations");
  }
  if (!MessageBlocks::get().prepare(driver)) {
    throw Error(Cause::system, "its host memory cannot be pinned");
  }
  new_pinned_cell(driver);
  load_kernels();
  is_prepared_.store(true, std::memory_order_release);
}

void Gpu::load_kernels() {
  const std::scoped_lock lock(loading_);
  if (!kernels_.empty()) return;
  Module module = nullptr;
  driver.load_module(&module, kPtx);
  std::vector<Kernel> kernels(static_cast<std::size_t>(DType::float64) + 1);
  for (const auto& [format, symbol] : kKernelNames) {
    driver.find_kernel(&kernels[static_cast<std::size_t>(format)], module, symbol);
  }
  driver.find_kernel(&mover_, module, "sennit_move");
  driver.find_kernel(&nan_scanner_, module, "sennit_scan_for_nan");
  kernels_ = std::move(kernels);
}

void Gpu::reduce(DType dtype, Op op, const Operands& operands, Region output, Stream stream) const {
  if (output.bytes == 0) return;
  const DType format = format_of(dtype);
  const auto ranks = static_cast<std::uint32_t>(operands.ranks);
  KernelArguments arguments{.input = operands.input,
                            .factor = op == Op::premul_sum ? operands.factor : 0,
                            .stride = operands.stride,
                            .output = output.start,
                            .scalars = output.bytes / size_of(format),
                            .ranks = ranks,
                            .divisor = op == Op::avg ? ranks : 1,
                            .combine = combine_for(dtype, op)};
  const auto blocks = static_cast<unsigned>(
      std::min<std::size_t>(output.bytes / (kVectorBytes * kThreadsPerBlock) + 1, most_blocks_));
  void* parameter = &arguments;
  driver.launch(kernels_[static_cast<std::size_t>(format)], blocks, 1, 1, kThreadsPerBlock, 1, 1, 0,
                stream, &parameter, nullptr);
}

// Poison is launched after every call and nearly always does nothing, so it gets one block.
void Gpu::move(MoveArguments arguments, Stream stream) const {
  const unsigned most = arguments.move == Move::poison ? 1
                        : arguments.block != 0         ? most_blocks_
                                                       : kMostMoveBlocks;
  const auto blocks = static_cast<unsigned>(
      std::min<std::size_t>(arguments.bytes / (kWordBytes * kThreadsPerBlock) + 1, most));
  void* parameter = &arguments;
  driver.launch(mover_, blocks, 1, 1, kThreadsPerBlock, 1, 1, 0, stream, &parameter, nullptr);
}

void Gpu::scan_for_nan(ScanArguments arguments, Stream stream) const {
  const auto blocks = static_cast<unsigned>(
      std::min<std::size_t>(arguments.bytes / (kWordBytes * kThreadsPerBlock) + 1, most_blocks_));
  void* parameter = &arguments;
  driver.launch(nan_scanner_, blocks, 1, 1, kThreadsPerBlock, 1, 1, 0, stream, &parameter, nullptr);
}

}  // namespace sennit::cuda
