#include "arguments.hpp"

#include <algorithm>
#include <string>
#include <string_view>
#include <thread>

#include "operators.hpp"

namespace sennit::python {
namespace {

// The array must be dense.
bool overlaps(const Array& array, const Buffer& other) {
  return std::less()(array.memory.data, other.data + other.bytes()) &&
         std::less()(other.data, array.memory.data + array.memory.bytes());
}

[[noreturn]] void refuse_array(const char* complaint) {
  throw Error(Cause::invalid_argument, complaint);
}

}  // namespace

Buffer Arguments::add(nb::handle object, const char* role, Use use, const Buffer& avoided) try {
  return admit(object, use, avoided);
} catch (const Error& error) {
  const std::string_view what = error.what();
  const std::string_view complaint = what.substr(what.find(' '));  // after "sennit:"
  throw Error(error.cause(), std::string(call_).append(": the ").append(role).append(complaint));
}

Reduction Arguments::choose_reduction(nb::handle op, double factor, nb::handle model) {
  const Reduction reduction = reduction_for(op, factor);
  needs_numbers_ = reduction.op != Op::function;
  if (!needs_numbers_) function_ = operator_for(op, model);
  return reduction;
}

Buffer Arguments::admit(nb::handle object, Use use, const Buffer& avoided) {
  Entry entry{Array(object), use};
  const Array& array = entry.array;
  if (use != Use::read && !array.is_writable) refuse_array("is read-only, but this call writes it");
  if (use != Use::read && array.memory.repeats_items()) {
    refuse_array("has elements that share memory, as after broadcasting, but this call writes it");
  }
  if (needs_numbers_ && array.dtype == DType::byte) {
    refuse_array("can be moved but not reduced: its type is no known number in native byte order");
  }
  const bool must_move = !array.memory.is_dense() || overlaps(array, avoided);
  if (array.device != kHost && must_move) {
    const nb::object dense = nb::module_::import_("sennit._arrays").attr("dense_copy")(object);
    entry.array = Array(dense);
    if (!array.memory.is_dense() || overlaps(array, avoided))
      refuse_array("is on a GPU and not contiguous, or overlaps the output. Pass a dense copy.");
    device_copies_.push_back({nb::borrow(object), dense, use});
  }
  Buffer buffer(array.memory.data, array.memory.bytes() / size_of(array.dtype), array.dtype,
                array.device);
  const bool has_gaps = use != Use::read && array.memory.fields;
  if (array.device == kHost &&
      (has_gaps || must_move || !is_aligned(array.memory.data, array.dtype))) {
    entry.host_copy.reset(new std::byte[array.memory.bytes()]);
    buffer.data = entry.host_copy.get();
    has_host_copies_ = true;
  }
  entries_.push_back(std::move(entry));
  return buffer;
}

Pieces Arguments::add_parts(nb::handle object, const char* role, Use use) {
  Pieces pieces;
  if (!nb::isinstance<nb::list>(object) && !nb::isinstance<nb::tuple>(object)) {
    pieces.whole = add(object, role, use);
    return pieces;
  }
  for (const nb::handle part : nb::tuple(object)) {
    const std::string name = role + ("'s part " + std::to_string(pieces.list.size()));
    pieces.const_list.emplace_back(pieces.list.emplace_back(add(part, name.c_str(), use)));
  }
  if (pieces.list.empty()) {
    throw Error(Cause::invalid_argument, std::string(call_) + ": the " + role + " has no parts");
  }
  return pieces;
}

void Arguments::pack() const {
  for (const Entry& entry : entries_) {
    if (entry.host_copy && entry.use != Use::write) entry.array.memory.pack(entry.host_copy.get());
  }
}

void Arguments::unpack() {
  if (!has_host_copies_) return;
  std::call_once(unpacked_, [this] {
    for (const Entry& entry : entries_) {
      if (entry.host_copy && entry.use != Use::read)
        entry.array.memory.unpack(entry.host_copy.get());
    }
  });
}

bool Arguments::writes_device_copies() const {
  return std::ranges::any_of(device_copies_,
                             [](const auto& copy) { return copy.use != Use::read; });
}

void Arguments::copy_again() const {
  for (const auto& [original, dense, use] : device_copies_) {
    if (use == Use::write) continue;
    nb::module_::import_("sennit._arrays").attr("copy")(dense, original);
    std::ignore = Array(dense);  // exporting the array orders the call after the copy
  }
}

bool Arguments::copy_back() {
  if (!writes_device_copies()) return true;
  if (!copied_back_) {
    for (const auto& [original, dense, use] : device_copies_) {
      if (use == Use::read) continue;
      nb::module_::import_("sennit._arrays").attr("copy")(original, dense);
      std::ignore = Array(original);  // exporting it orders the default stream after the copy
    }
    copied_back_.emplace(device(), nullptr);
  }
  return copied_back_->has_passed();
}

void Arguments::finish_copying_back(std::chrono::milliseconds limit) {
  using namespace std::chrono;
  constexpr auto kAwakeTime = 1ms;
  const steady_clock::time_point began = steady_clock::now();
  while (!copy_back()) {
    const steady_clock::duration waited = steady_clock::now() - began;
    if (floor<milliseconds>(waited) >= limit) {
      throw Error(Cause::still_pending, "the GPU has yet to copy a call's result into its array");
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    without_gil([&] { std::this_thread::sleep_for(waited < kAwakeTime ? 1us : 200us); });
  }
}

std::span<const std::int64_t> Arguments::shape() const {
  if (entries_.empty()) return {};
  return entries_.front().array.shape;
}

}  // namespace sennit::python
