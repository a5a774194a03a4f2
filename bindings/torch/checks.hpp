// Refuses wrong arguments before anything is sent or queued. Errors call the arguments by their
// names in torch.distributed.
#pragma once

#include <c10/util/StringUtil.h>

#include <cstdint>
#include <ostream>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include "backend.hpp"
#include "tensors.hpp"

namespace sennit::adapter {

// The name of an argument, or of one entry of a list argument.
struct Name {
  Name(const char* text, std::int64_t index = -1) : text(text), index(index) {}
  friend std::ostream& operator<<(std::ostream& out, const Name& name) {
    return name.index < 0 ? out << name.text : out << name.text << '[' << name.index << ']';
  }

  const char* text;
  std::int64_t index;
};

enum class Use : std::uint8_t { read, write };

// The checks of one call. They allocate nothing unless they fail.
class Checks {
 public:
  Checks(const char* call, const Backend& backend)
      : change_seen(backend.last_change()),
        call_(call),
        backend_(backend),
        size_(backend.getSize()) {}

  template <class... Pieces>
  [[noreturn, gnu::cold, gnu::noinline]] void refuse(const Pieces&... pieces) const {
    backend_.refuse(Error(Cause::invalid_argument, c10::str(call_, ": ", pieces...)));
  }

  // Returns the only entry of one of c10d's per-device lists, and refuses any other length.
  template <class Entry>
  [[nodiscard]] const Entry& only(const std::vector<Entry>& list, Name name) const {
    length(list.size(), name, 1, "as a rank uses one device");
    return list.front();
  }
  void length(std::size_t length, Name name, std::size_t expected, const char* why) const;

  // Checks that `tensor` is dense, with the dtype and device of the tensors checked before it.
  void tensor(const Tensor& tensor, Name name, Use use);
  // Checks that there is one tensor for each rank, and checks each as tensor() does.
  void per_rank(Tensors tensors, const char* name, Use use);
  // Forgets the tensors checked so far: the next may have another dtype.
  void next_call() { first_ = nullptr; }

  void same_count(const Tensor& tensor, Name name, const Tensor& other, Name other_name) const;
  // Checks that `whole` has room for one `part` from each rank, and no more.
  void one_part_per_rank(const Tensor& whole, Name name, const Tensor& part, Name part_name) const;
  // Checks that `rows` cut `tensor` into one part for each rank; empty `rows` mean equal parts.
  // Returns the number of elements in the part of `rank`.
  // NOLINTNEXTLINE(*-nodiscard): some callers want only the check
  std::int64_t split(const Tensor& tensor, Name name, c10::IntArrayRef rows, Name rows_name,
                     int rank) const;

  // NOLINTNEXTLINE(*-nodiscard): some callers want only the check
  int rank(std::int64_t rank, Name name) const;
  // Returns `op` as a Reduction, and refuses it if it has no meaning for the tensor's dtype.
  [[nodiscard]] Reduction reduction(const c10d::ReduceOp& op, const Tensor& tensor) const;

  const std::uint64_t change_seen;

 private:
  [[nodiscard]] Reduction translate(const c10d::ReduceOp& op) const;

  const char* call_;
  const Backend& backend_;
  int size_;
  const Tensor* first_ = nullptr;
  Name first_name_ = "";
};

inline std::shared_ptr<Group> Backend::group_for(const Checks& check) const {
  std::shared_ptr<Group> group = group_->get();
  if (last_change_ != 0) refuse_if_outdated(check.change_seen);
  return group;
}

}  // namespace sennit::adapter
