#include "group/sequencer.hpp"

#include <algorithm>
#include <set>
#include <vector>

#include "group/place.hpp"

namespace sennit {

void Sequencer::push(Operation& operation) {
  operation.stage = Operation::Stage::queued;
  queue_.push(operation);
}

void Sequencer::remove(Operation& operation) {
  queue_.remove(operation);
  operation.stage = Operation::Stage::fresh;
}

Operation& Sequencer::pop() {
  Operation& first = *queue_.begin();
  remove(first);
  return first;
}

void Sequencer::note_start(Operation& operation) {
  (operation.is_place() ? holder_ : current_) = &operation;
}

void Sequencer::note_end(const Operation& operation) {
  (operation.is_place() ? holder_ : current_) = nullptr;
}

void Sequencer::add_callback(Place& place) { callbacks_.push(place); }

void Sequencer::remove_callback(Place& place) {
  callbacks_.remove(place);
  if (moved_.empty()) return;
  // A place's order never starts below its serial, so these are ahead of every place that is left.
  std::uint64_t first = holder_ != nullptr ? holder_->serial : UINT64_MAX;
  for (const Place& callback : callbacks_) first = std::min(first, callback.serial);
  for (const Operation& queued : queue_) first = std::min(first, queued.serial);
  std::erase_if(moved_, [first](const auto& entry) { return entry.second.front() < first; });
}

Place* Sequencer::take_next_callback() {
  if (ready_callbacks_ == 0) return nullptr;
  for (Place& place : callbacks_) {
    if (place.is_launched) return nullptr;
    if (!place.is_ready) continue;
    --ready_callbacks_;
    return &place;
  }
  return nullptr;
}

Place* Sequencer::find_completion(std::uint64_t serial) const {
  for (Operation& queued : queue_) {
    if (!queued.is_place()) continue;
    auto& place = static_cast<Place&>(queued);  // NOLINT(*-downcast)
    if (place.use == Place::Use::completion && place.awaited.front() == serial) return &place;
  }
  return nullptr;
}

void Sequencer::note_throw(const Place* place) {
  const std::uint64_t next = place != nullptr ? place->serial : serial_ + 1;
  if (throws_.empty() || throws_.back() != next) throws_.push_back(next);
}

bool Sequencer::is_first_after_throw(const Operation& collective) {
  return std::erase_if(throws_, [&](std::uint64_t next) { return next <= collective.serial; }) > 0;
}

Sequencer::Order Sequencer::order_of(std::uint64_t serial) const {
  const auto moved = moved_.find(serial);
  return moved != moved_.end() ? moved->second : Order{serial};
}

Sequencer::Order Sequencer::order_behind(std::uint64_t serial, const Place& place) const {
  Order order = order_of(serial);
  order.push_back(place.serial);
  return order;
}

bool Sequencer::is_ahead_of(const Place& place, std::uint64_t serial) const {
  return serial != place.serial && order_of(place.serial) < order_behind(serial, place);
}

bool Sequencer::depends_on(std::uint64_t serial, const Place& place) const {
  // A callback is listed behind those that it waits for.
  std::set<std::uint64_t> dependent{place.serial};
  for (const Place& callback : callbacks_) {
    const auto is_dependent = [&](std::uint64_t awaited) { return dependent.contains(awaited); };
    if (std::ranges::any_of(callback.awaited, is_dependent)) dependent.insert(callback.serial);
  }
  return dependent.contains(serial);
}

template <class Item>
void Sequencer::sort_into(Chain<Item>& chain, Place& place) const {
  const Order order = order_of(place.serial);
  Item* later = nullptr;
  for (Item& item : chain) {
    if (&item == &place || order_of(item.serial) < order) continue;
    later = &item;
    break;
  }
  chain.remove(place);
  chain.insert_before(later, place);
}

void Sequencer::move_behind(Place& place, std::uint64_t serial) {
  if (std::ranges::count(place.awaited, serial) == 0) place.awaited.push_back(serial);
  move(place, serial, place);
}

// The new order follows from the serials alone, so ranks agree on it whichever place moves first.
void Sequencer::move(Place& place, std::uint64_t serial, const Place& first_moved) {
  if (!is_ahead_of(place, serial)) return;
  Order order = order_behind(serial, place);
  moved_.insert_or_assign(place.serial, std::move(order));
  if (place.stage == Operation::Stage::queued) sort_into(queue_, place);
  if (place.use == Place::Use::callback) sort_into(callbacks_, place);
  std::vector<Place*> waiting;
  for (Place& other : callbacks_) {
    // Callbacks that wait for each other would be moved for ever. The watch reports them.
    if (&other == &first_moved || std::ranges::count(other.awaited, place.serial) == 0) continue;
    waiting.push_back(&other);
  }
  for (Place* other : waiting) move(*other, place.serial, first_moved);
}

}  // namespace sennit
