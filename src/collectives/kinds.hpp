// Classifies the kinds of collective by how they use their buffers.
#pragma once

#include "state/signature.hpp"

namespace sennit {

// How a call's outputs share memory. The usual in-place forms are harmless.
enum class Overlap : std::uint8_t { harmless, with_input, among_outputs };

constexpr bool has_input_parts(Kind kind) {
  return kind == Kind::reduce_scatter || kind == Kind::scatter || kind == Kind::all_to_all;
}
constexpr bool has_output_parts(Kind kind) {
  return kind == Kind::all_gather || kind == Kind::gather || kind == Kind::all_to_all;
}
constexpr bool is_in_place(Kind kind) {
  return kind == Kind::all_reduce || kind == Kind::reduce || kind == Kind::broadcast ||
         kind == Kind::barrier || is_scan(kind);
}

}  // namespace sennit
