// The test driver's state, and what all of its functions check.
#pragma once

#include <atomic>
#include <map>
#include <vector>

#include "cuda/doubles/memory.hpp"
#include "cuda/doubles/scheduler.hpp"

namespace sennit::cuda {

struct OpaqueContext {
  int gpu;
};
struct OpaqueStream {
  int gpu;
  std::atomic<bool> is_capturing = false;
};
struct OpaqueEvent {
  int gpu;
  std::atomic<std::uint64_t> work = 0;
};
struct OpaqueModule {
  int gpu;
  std::string text;
};
struct OpaqueKernel {
  int gpu;
  std::size_t format;
};

}  // namespace sennit::cuda

namespace sennit::test_gpu {

inline constexpr int kInvalidValue = 1;
inline constexpr int kOutOfMemory = 2;
inline constexpr int kNoDevice = 100;
inline constexpr int kInvalidDevice = 101;
inline constexpr int kInvalidContext = 201;
inline constexpr int kNotSupported = 801;

// Never destroyed, since its thread outlives main().
struct Machine {
  Machine();

  // Makes a handle, which lasts as long.
  template <class T, class... Arguments>
  T* keep(Arguments... arguments) {
    const std::shared_ptr<T> made(new T{arguments...});
    const std::scoped_lock lock(mutex);
    handles.push_back(made);
    return made.get();
  }
  void add_to(const std::string& what, std::int64_t amount);
  // The physical GPU behind a device's handle.
  [[nodiscard]] int gpu_of(int device) const;
  // The queue behind a stream of the current context, which may be its default stream.
  cuda::OpaqueStream& queue(cuda::Stream stream);
  std::uint64_t enqueue(cuda::Stream stream, std::function<bool()> step);

  const Options options;
  std::vector<int> visible;  // physical GPUs, by ordinal
  std::vector<cuda::Context> contexts;
  std::vector<cuda::Stream> default_streams;
  Memory memory;
  Scheduler scheduler{options};
  std::mutex mutex;
  std::vector<std::shared_ptr<void>> handles;
  std::map<std::string, std::int64_t> counts;
};

Machine& machine();
cuda::Uuid uuid_of(int gpu);

// The thread's stack of contexts, and the GPU of the top one, or -1.
std::vector<cuda::Context>& context_stack();
int current_gpu();

enum class Needs : std::uint8_t { nothing, context };

// Counts a call, and returns what it is to fail with, if anything.
int enter(Needs needs, const char* function = __builtin_FUNCTION());

}  // namespace sennit::test_gpu
