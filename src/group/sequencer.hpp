// The order of one sequence of collectives. It knows nothing of links or devices.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "base/chain.hpp"

namespace sennit {

class Operation;
class Place;

// Operations start one at a time, in the order in which they were submitted. While a Place holds
// the sequence, only the collectives that its code issues start, and they bypass the queue. The
// engine's lock guards everything here.
class Sequencer {
 public:
  [[nodiscard]] bool is_free() const {
    return current_ == nullptr && holder_ == nullptr && queue_.empty();
  }
  // Returns true if `place` holds the sequence, and none of its collectives is running.
  [[nodiscard]] bool is_free_for(const Operation& place) const {
    return current_ == nullptr && holder_ == &place;
  }
  [[nodiscard]] const Chain<Operation>& queue() const { return queue_; }

  std::uint64_t new_serial() { return ++serial_; }
  void push(Operation& operation);
  void remove(Operation& operation);
  void note_start(Operation& operation);
  void note_end(const Operation& operation);
  // Calls `start` with each queued operation whose turn has come.
  template <class Start>
  void advance(const Start& start) {
    // An operation that ends as it starts comes back here, and the loop must not nest.
    if (is_advancing_) return;
    is_advancing_ = true;
    while (current_ == nullptr && holder_ == nullptr && !queue_.empty()) start(pop());
    is_advancing_ = false;
  }

  // Callbacks are also listed by themselves, from when they are attached until they have returned.
  void add_callback(Place& place);
  void note_ready() { ++ready_callbacks_; }
  void remove_callback(Place& place);
  // Returns a callback that must now be started, or null. Callbacks start in order, and none while
  // an earlier one runs. One that is not ready does not hold up later ones.
  Place* take_next_callback();

  // Returns the queued place that completes the future of operation `serial`, or null.
  [[nodiscard]] Place* find_completion(std::uint64_t serial) const;

  // Records that a callback has thrown, inside `place` or, if that is null, at the tail.
  void note_throw(const Place* place);
  [[nodiscard]] bool has_throws() const { return !throws_.empty(); }
  // Returns true if `collective`, which is starting, is the first since a callback threw.
  bool is_first_after_throw(const Operation& collective);

  // Records that `place`, which does not hold the sequence, waits for operation `serial`.
  // Moves it directly behind that operation unless it is behind it already, and so in turn each
  // place that waits for `place`.
  void move_behind(Place& place, std::uint64_t serial);
  // Returns true if move_behind() would move `place`.
  [[nodiscard]] bool is_ahead_of(const Place& place, std::uint64_t serial) const;
  // Returns true if operation `serial` is `place`, or a callback that cannot start before it ends.
  [[nodiscard]] bool depends_on(std::uint64_t serial, const Place& place) const;

 private:
  // Sorts lexicographically. An operation's is its serial alone, until it is moved behind another:
  // then it is the other's order followed by its own serial.
  using Order = std::vector<std::uint64_t>;

  [[nodiscard]] Order order_of(std::uint64_t serial) const;
  [[nodiscard]] Order order_behind(std::uint64_t serial, const Place& place) const;
  template <class Item>
  void sort_into(Chain<Item>& chain, Place& place) const;
  Operation& pop();
  void move(Place& place, std::uint64_t serial, const Place& first_moved);

  Chain<Operation> queue_;
  Operation* current_ = nullptr;  // the collective that is running
  Operation* holder_ = nullptr;   // the place that has been reached
  std::uint64_t serial_ = 0;
  bool is_advancing_ = false;
  Chain<Place> callbacks_;
  int ready_callbacks_ = 0;            // ready and not yet started
  std::vector<std::uint64_t> throws_;  // for each, the lowest serial that comes after it
  // By serial. An entry outlives its place while an earlier callback could still wait for that.
  std::map<std::uint64_t, Order> moved_;
};

}  // namespace sennit
