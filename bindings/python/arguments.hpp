// Presents the arrays of one call as the dense buffers that the core takes.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "array.hpp"
#include "sennit/detail.hpp"

namespace sennit::python {

enum class Use : std::uint8_t { read, write, update };

// One array to be cut into a part for each rank, or a list of them.
struct Pieces {
  [[nodiscard]] Parts as_output() const { return list.empty() ? Parts(whole) : Parts(list); }
  [[nodiscard]] ConstParts as_input() const {
    return list.empty() ? ConstParts(whole) : ConstParts(const_list);
  }

  Buffer whole;
  std::vector<Buffer> list;
  std::vector<ConstBuffer> const_list;
};

// An array that is not dense and aligned is replaced by a copy. Sennit makes the copy in host
// memory; on a GPU the array's own library makes it. Functions need the GIL unless they say
// otherwise.
class Arguments {
 public:
  // `call` is the prefix of error messages.
  explicit Arguments(const char* call) : call_(call) {}

  // An array that overlaps `avoided` is replaced by a copy too.
  Buffer add(nb::handle object, const char* role, Use use, const Buffer& avoided = {});
  Pieces add_parts(nb::handle object, const char* role, Use use);

  // Returns the reduction that Python's `op` stands for. A function gets arrays like `model`. Call
  // this before add().
  Reduction choose_reduction(nb::handle op, double factor, nb::handle model);
  // Returns the options that follow from the arguments. This does not need the GIL.
  [[nodiscard]] CallOptions options() const { return {.shape = shape(), .function = &function_}; }

  // has_host_copies(), pack() and unpack() do not need the GIL.
  [[nodiscard]] bool has_host_copies() const { return has_host_copies_; }
  void pack() const;
  // Writes the host copies back to the output arrays. A second call does nothing.
  void unpack();

  // The next five functions handle copies of GPU arrays, which add() makes and first fills.
  [[nodiscard]] bool has_device_copies() const { return !device_copies_.empty(); }
  [[nodiscard]] bool writes_device_copies() const;
  void copy_again() const;
  // Starts copying results back to the output arrays, unless that has begun, and returns true if
  // the copies have finished.
  bool copy_back();
  // Like copy_back(), but waits, so that the outputs are ready for every stream.
  void finish_copying_back(std::chrono::milliseconds limit = std::chrono::milliseconds::max());

  // Returns the device of the first array.
  [[nodiscard]] int device() const { return entries_.empty() ? kHost : entries_[0].array.device; }

 private:
  struct Entry {
    Array array;
    Use use;
    std::unique_ptr<std::byte[]> host_copy{};  // NOLINT(*-c-arrays): left uninitialised
  };

  struct DeviceCopy {
    nb::object original;
    nb::object dense;
    Use use;
  };

  [[nodiscard]] std::span<const std::int64_t> shape() const;
  Buffer admit(nb::handle object, Use use, const Buffer& avoided);

  const char* call_;
  bool needs_numbers_ = false;
  detail::Operator function_;
  bool has_host_copies_ = false;
  std::once_flag unpacked_;
  std::vector<Entry> entries_;
  std::vector<DeviceCopy> device_copies_;
  std::optional<detail::StreamMark> copied_back_;
};

}  // namespace sennit::python
