// Helps this process stay within the host's limits on file size, descriptors and memory.
#pragma once

#include <cstddef>
#include <new>

namespace sennit {

// Returns the size beyond which growing a file, shared memory included, raises SIGXFSZ and so may
// kill the process. Check it before growing a file.
std::size_t file_size_limit();

// Returns the hard limit on descriptors, up to which the soft one is raised when it is reached.
std::size_t descriptor_limit();

// Returns true if the errno value means that this process or host is out of descriptors or memory.
bool is_shortage(int error);

// Telling the other ranks that memory has run out takes memory. keep_memory_reserve() sets some
// address space aside, unless a reserve exists, and release_memory_reserve() frees that space for
// the allocator.
void keep_memory_reserve();
void release_memory_reserve() noexcept;
// In a library that dlopen has loaded, glibc allocates a thread's variables at their first use, and
// ends the process if it cannot. This uses Sennit's and the C++ runtime's, which a throw needs.
void allocate_thread_storage() noexcept;

// Runs a `step` whose failure could not be recovered from. If it runs out of memory, releases the
// reserve and runs it once more, so a `step` that throws std::bad_alloc must have had no effect.
template <class Step>
auto retry_on_reserve(const Step& step) try {
  return step();
} catch (const std::bad_alloc&) {
  release_memory_reserve();
  return step();
}

}  // namespace sennit
