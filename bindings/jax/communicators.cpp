#include "communicators.hpp"

#include <algorithm>
#include <array>
#include <list>
#include <mutex>
#include <span>
#include <vector>

namespace sennit::jax {
namespace {

// It is never destroyed, since XLA's threads may outlive the destructors of statics.
struct State {
  Communicator world;
  std::atomic<bool> has_failed = false;  // stored under the mutex, after `failure`
  std::mutex mutex;                      // guards the rest
  std::string failure;
  std::list<Communicator> splits;
};

State& state() {
  static State& only = *new State;
  return only;
}

// Returns true if it is the first.
bool keep_failure(const std::string& message) {
  const std::scoped_lock lock(state().mutex);
  if (state().has_failed) return false;
  state().failure = message;
  state().has_failed = true;
  return true;
}

struct Choice {
  int colour;
  int key;
};

// Returns the ranks that chose `colour`, in the order of their keys. XLA's keys are the ranks in
// the new communicator, so any others show that the processes ask for different ones, and give
// nothing.
std::vector<int> members_of(std::span<const Choice> choices, int colour) {
  std::vector<int> members(std::size_t(std::ranges::count(choices, colour, &Choice::colour)), -1);
  for (int rank = 0; rank < std::ssize(choices); ++rank) {
    const Choice& choice = choices[std::size_t(rank)];
    if (choice.colour != colour) continue;
    const auto place = static_cast<std::size_t>(choice.key);
    if (place >= members.size() || members[place] >= 0) return {};
    members[place] = rank;
  }
  return members;
}

}  // namespace

Communicator& world() { return state().world; }

Communicator& split(int colour, int key) {
  std::unique_lock lock(state().mutex);
  Communicator& made = state().splits.emplace_back();
  const std::string name = "jax/" + std::to_string(state().splits.size());
  lock.unlock();
  made.rank = key;
  if (!enter(world())) return made;

  sennit_group* parent = world().group;
  const Choice own{colour, key};
  std::vector<Choice> choices(std::size_t(sennit_size(parent)));
  sennit_status status =
      sennit_all_gather(parent, &own, choices.data(), 2, SENNIT_INT32, nullptr, nullptr);
  const std::vector<int> members = members_of(choices, colour);
  sennit_group* group = nullptr;
  if (status == SENNIT_OK && members.empty()) {
    fail(
        "the processes ask for different groups of devices. All must run the same programs, in the "
        "same order.");
  } else if (status == SENNIT_OK) {
    sennit_group_options options = SENNIT_GROUP_OPTIONS_INIT;
    options.name = name.c_str();
    status = sennit_subgroup(parent, members.data(), members.size(), &options, &group);
  }
  leave(world(), status);
  lock.lock();
  made.group = group;
  return made;
}

// XLA says nothing of which collective a call belongs to, so calls pair up by their order alone.
// Two that overlap have none.
bool enter(Communicator& communicator) {
  if (state().has_failed) return false;
  // The exchange pairs with the store in leave().
  std::thread::id user;
  if (!communicator.user.compare_exchange_strong(user, std::this_thread::get_id()) &&
      user != std::this_thread::get_id()) {
    fail(
        "two threads are in collectives of the same devices, which could pair up wrongly. Run one "
        "JAX program at a time.");
    return false;
  }
  ++communicator.uses;
  return true;
}

int leave(Communicator& communicator, sennit_status status) {
  if (status == SENNIT_INVALID_ARGUMENT) {
    const std::string message = sennit_last_error();
    fail(message.substr(message.find(' ') + 1));
  } else if (status != SENNIT_OK) {
    keep_failure(sennit_last_error());
  }
  if (--communicator.uses == 0) communicator.user.store({}, std::memory_order_release);
  return state().has_failed ? kFailure : kSuccess;
}

int fail(const std::string& reason) {
  if (!keep_failure("sennit: " + reason)) return kFailure;
  const std::scoped_lock lock(state().mutex);
  sennit_group_abort(world().group);
  for (const Communicator& one : state().splits) sennit_group_abort(one.group);
  return kFailure;
}

int fail_for_unknown_use(const char* what) {
  return fail(std::string("this jaxlib uses ") + what +
              ", which Sennit does not serve. Update Sennit, or use an earlier jaxlib.");
}

std::string failure() {
  const std::scoped_lock lock(state().mutex);
  return state().failure;
}

}  // namespace sennit::jax
