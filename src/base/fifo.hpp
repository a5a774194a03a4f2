// A queue that, unlike std::deque, allocates nothing while it is unused or in a steady state.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

namespace sennit {

template <class T>
class Fifo {
 public:
  [[nodiscard]] bool empty() const { return head_ == tail_; }
  [[nodiscard]] std::size_t size() const { return tail_ - head_; }
  T& front() { return slots_[head_ & mask_]; }
  T& operator[](std::size_t index) { return slots_[(head_ + index) & mask_]; }
  const T& operator[](std::size_t index) const { return slots_[(head_ + index) & mask_]; }

  // After this, the next push() cannot throw.
  void make_room() {
    if (size() > mask_ || slots_.empty()) grow();
  }
  void push(T value) {
    make_room();
    slots_[tail_++ & mask_] = std::move(value);
  }
  T pop() { return std::move(slots_[head_++ & mask_]); }
  void clear() {
    while (!empty()) pop();
  }

 private:
  [[gnu::noinline]] void grow() {
    std::vector<T> larger(std::max<std::size_t>(2, 2 * slots_.size()));
    const std::size_t count = size();
    for (std::size_t i = 0; i < count; ++i) larger[i] = pop();
    slots_ = std::move(larger);
    mask_ = slots_.size() - 1;
    head_ = 0;
    tail_ = count;
  }

  std::vector<T> slots_;  // the size is zero or a power of two
  std::size_t mask_ = 0;
  std::size_t head_ = 0;
  std::size_t tail_ = 0;
};

}  // namespace sennit
