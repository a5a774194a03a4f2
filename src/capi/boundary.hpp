// What every function of the C API does at the boundary: check pointers, read structures of any
// age, and turn exceptions into statuses.
#pragma once

#include <algorithm>
#include <cstring>
#include <exception>

#include "base/error.hpp"
#include "sennit/group.hpp"
#include "sennit/sennit.h"

struct sennit_group {
  sennit::Group group;
};

struct sennit_work {
  sennit::Work work;
};

namespace sennit::capi {

// Makes `error` this thread's last, and returns its status. Returns SENNIT_OK if it is null.
sennit_status report(const std::exception_ptr& error) noexcept;

template <class Body>
sennit_status guarded(const Body& body) try {
  body();
  return SENNIT_OK;
} catch (...) {
  if (!std::current_exception()) throw;  // the thread is being cancelled
  return report(std::current_exception());
}

template <class T>
T& required(T* pointer, const char* what) {
  if (pointer == nullptr) refuse(what, " is NULL");
  return *pointer;
}

inline std::chrono::milliseconds timeout_from(std::int64_t milliseconds) {
  if (milliseconds < 0) refuse("a timeout must not be negative");
  return std::chrono::milliseconds(milliseconds);
}

// The limit on a structure's size, beyond which it is taken to be uninitialised.
inline constexpr std::size_t kLongestStructure = 4096;

template <class Structure>
void check_size(const Structure& given, const char* type) {
  if (given.size < sizeof given.size || given.size > kLongestStructure ||
      given.size % alignof(Structure) != 0) {
    refuse("the size of a ", type, " is ", given.size, ". Begin it with its INIT macro.");
  }
}

// Returns `given`, with `defaults` for the fields that the caller's release lacked. Refuses fields
// that this release lacks, unless they are zero.
template <class Structure>
Structure read(const Structure* given, Structure defaults, const char* type) {
  if (given == nullptr) return defaults;
  check_size(*given, type);
  const std::span bytes(reinterpret_cast<const std::byte*>(given), given->size);
  const std::size_t known = std::min(bytes.size(), sizeof defaults);
  if (std::ranges::any_of(bytes.subspan(known), [](std::byte one) { return one != std::byte{}; })) {
    refuse("a ", type, " sets a field that only a later release of Sennit has");
  }
  std::memcpy(&defaults, given, known);
  return defaults;
}

}  // namespace sennit::capi
