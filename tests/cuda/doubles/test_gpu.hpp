// The controls of the test driver: a libcuda.so.1 that does all that a real one may, at the worst
// moment, and ends the process at anything that a real one need not allow.
//
// The variable TEST_GPU holds words such as "gpus=4 lose=1>2 above=32768", which set Options.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <string>

#include "cuda/driver.hpp"

#define TEST_GPU_API extern "C" __attribute__((visibility("default")))

namespace sennit::test_gpu {

struct Options {
  int gpus = 1;
  int seed = 1;        // of the delays, and of the order in which streams advance
  int unified = 1;     // without unified addressing, nothing can be shared either
  int one_queue = 0;   // a GPU runs all streams' work in the order in which it was given
  int pinning = 1;     // whether memory can be pinned
  int peers = 1;       // whether it advertises peer access
  int lose_from = -1;  // writes from this GPU to the next vanish, if they are long enough
  int lose_to = -1;
  int above = 0;
  int hang = 0;  // or they never end

  // For the stand-in for NCCL.
  int nccl_version = 22800;
  int nccl_joins = 1;   // or it tries for ever
  int nccl_calls = -1;  // how many calls end, if not all
};

// What a test can ask, and what the stand-in for NCCL is built on.
struct Controls {
  Options options;
  // How often a function has been called. Also "pinned bytes", "shared allocations", "NCCL
  // kernels", and "pending on 0" for the work that a GPU has yet to finish.
  std::int64_t (*count)(const std::string& what);
  // Makes this thread's n-th call from now fail, or none if n is zero. Returns whether the failure
  // that was set before is still to come.
  bool (*fail_call)(int n);
  // Whether this call is that one.
  bool (*is_doomed)();
  // The physical GPU of the current context.
  int (*current_gpu)();
  // The host's view of the current GPU's memory.
  std::byte* (*view)(cuda::Pointer start, std::size_t bytes);
  // Adds work that occupies the stream until `step` returns true.
  void (*enqueue)(cuda::Stream stream, std::function<bool()> step);
};

[[noreturn]] inline void violation(const std::string& what) {
  std::cerr << "test driver: " << what << '\n';
  std::abort();
}

}  // namespace sennit::test_gpu

TEST_GPU_API const sennit::test_gpu::Controls* test_gpu_controls();
