// The binary interface through which jaxlib's MPItrampoline loads an MPI library. Its constants are
// variables, whose values the library chooses.
#pragma once

#include <cstdint>

#include "communicators.hpp"

#define MPI_EXPORT extern "C" __attribute__((visibility("default")))

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names
// The trampoline reads each constant as an int, a handle or a pointer.
#define MPI_CONSTANT(name, value) MPI_EXPORT const std::uintptr_t name = value;
#define UNUSED_CONSTANT(name) MPI_CONSTANT(name, 0)
#define UNUSED_FUNCTION(name) \
  MPI_EXPORT int name() { return sennit::jax::fail_for_unknown_use(#name); }
// NOLINTEND(bugprone-macro-parentheses)
