// One GPU as this process uses it: its primary context, and that context's streams and kernels.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "cuda/cell.hpp"
#include "cuda/driver.hpp"
#include "cuda/transfer_loop.hpp"
#include "sennit/dtype.hpp"

namespace sennit::cuda {

// A range of a GPU's memory.
struct Region {
  // Returns `size` bytes from `offset`, cut short at the region's end, and empty beyond it.
  [[nodiscard]] Region window(std::size_t offset, std::size_t size) const {
    offset = std::min(offset, bytes);
    return {start + offset, std::min(size, bytes - offset)};
  }

  Pointer start = 0;
  std::size_t bytes = 0;
};

// Keeps objects that are slow to create for reuse by later calls. Thread-safe.
template <class T>
class Pool {
 public:
  std::optional<T> take() {
    const std::scoped_lock lock(mutex_);
    if (spare_.empty()) return std::nullopt;
    T item = std::move(spare_.back());
    spare_.pop_back();
    return item;
  }
  void give(T item) {
    const std::scoped_lock lock(mutex_);
    spare_.push_back(std::move(item));
  }

 private:
  std::mutex mutex_;
  std::vector<T> spare_;
};

// Identifies a GPU uniquely, in any process.
struct GpuId {
  // Returns "GPU-8c1f..." or "MIG-8c1f...", as nvidia-smi and CUDA_VISIBLE_DEVICES spell it.
  [[nodiscard]] std::string text() const;
  static auto fields(auto& self) { return std::tie(self.uuid, self.is_mig); }
  auto operator<=>(const GpuId&) const = default;

  Uuid uuid{};
  bool is_mig = false;  // an instance of a partitioned GPU, which has no direct link to any other
};

// A GPU's properties, as the driver reports them. Reading them opens no context.
struct Identity {
  Identity(const Driver& driver, int ordinal);

  int device = 0;
  GpuId id;
  std::string name;
  std::string bus;  // "0000:3b:00.0"
};

// Where each rank's operands lie, for Gpu::reduce(). Successive ranks' are `stride` bytes apart.
struct Operands {
  Pointer input;   // rank 0's, aligned to kVectorBytes
  Pointer factor;  // rank 0's, for PREMUL_SUM
  std::size_t stride;
  int ranks;
};

// A Gpu lives as long as the process, so that no destructor calls the driver during its shutdown.
class Gpu {
 public:
  // Makes the GPU's context current on this thread for a scope, and then restores the thread's
  // state.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    const Driver& driver_;
    RelaxedCapture relaxed_;
  };

  // Throws Cause::invalid_argument if there is no such GPU.
  static Gpu& open(int ordinal);

  [[nodiscard]] Context context() const { return context_; }

  // The rest need the context to be current.
  Stream take_stream();
  Event take_event();
  // These two throw if the GPU has failed.
  [[nodiscard]] bool has_passed(Event event) const;
  [[nodiscard]] bool is_idle(Stream stream) const;
  // Like is_idle(), but a stream that reports an error has stopped too.
  [[nodiscard]] bool has_stopped(Stream stream) const;
  // Makes `stream` wait for the work that is on `other` now.
  void order_after(Stream stream, Stream other);
  // Does, once, everything for stream order that could wait for the GPU. Throws Cause::system if
  // the GPU cannot serve stream order.
  void prepare_for_stream_order();
  // Loading kernels waits for the whole GPU, so it is done at set-up, never in the middle of a
  // call.
  void load_kernels();
  void reduce(DType dtype, Op op, const Operands& operands, Region output, Stream stream) const;
  void move(MoveArguments arguments, Stream stream) const;
  void scan_for_nan(ScanArguments arguments, Stream stream) const;

  const Driver& driver;
  const int ordinal;
  const Identity identity;
  const bool is_unified;  // has unified addressing
  const bool can_share;   // can share its memory with other processes
  Pool<Stream> streams;
  Pool<Event> events;
  TransferLoop transfers{driver};
  // The id of the group whose NCCL call holds this GPU, or zero. See Delegate::GpuLock.
  std::atomic<std::uint64_t> nccl_holder = 0;
  // Whether NCCL has failed to connect within a host [0], and between hosts [1]. A failure can take
  // minutes, so it is not repeated. The store in Paths::set_up_nccl() pairs with the load in
  // look_for_nccl().
  std::array<std::atomic<bool>, 2> nccl_has_failed{};

 private:
  Gpu(const Driver& driver, int ordinal);
  [[nodiscard]] int attribute(int which) const;

  Context context_ = nullptr;
  unsigned most_blocks_ = 0;
  std::mutex loading_;
  std::vector<Kernel> kernels_;  // by format; fixed once it is filled
  Kernel mover_ = nullptr;
  Kernel nan_scanner_ = nullptr;
  // The release in prepare_for_stream_order() publishes the kernels to its own later acquire.
  std::atomic<bool> is_prepared_ = false;
};

}  // namespace sennit::cuda
