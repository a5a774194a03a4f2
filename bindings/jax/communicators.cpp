#include "communicators.hpp"

#include <algorithm>
#include <list>
#include <mutex>
#include <utility>

namespace sennit::jax {
namespace {

// It is never destroyed, since XLA's threads may outlive the destructors of statics.
struct State {
  sennit_group* world = nullptr;         // set before XLA starts
  std::atomic<bool> has_failed = false;  // stored under the mutex, after `failure`
  std::mutex mutex;                      // guards the rest
  std::string failure;
  std::list<Communicator> communicators;
  Communicator* expected = nullptr;
  std::vector<sennit_group*> subgroups;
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

// This ends the requests that XLA abandons after an error, and tells every other process.
void abort_groups() {
  const std::scoped_lock lock(state().mutex);
  for (sennit_group* group : state().subgroups) sennit_group_abort(group);
  sennit_group_abort(world());
}

std::string name_of(const Communicator& communicator) {
  constexpr std::size_t kMostShown = 8;
  const std::vector<int>& members = communicator.members;
  std::string name = "jax";
  for (std::size_t i = 0; i < std::min(members.size(), kMostShown); ++i) {
    name.append(i == 0 ? "/" : ",").append(std::to_string(members[i]));
  }
  return members.size() > kMostShown ? name + ",..." : name;
}

}  // namespace

int Communicator::in_world(int member) const {
  const auto index = static_cast<std::size_t>(member);
  return index < members.size() ? members[index] : sennit_size(world());
}

void set_world(sennit_group* group) { state().world = group; }
sennit_group* world() { return state().world; }

void rehearse(std::vector<int> members, std::int64_t tag) {
  const std::scoped_lock lock(state().mutex);
  Communicator& made = state().communicators.emplace_back();
  made.rank = static_cast<int>(std::ranges::find(members, sennit_rank(world())) - members.begin());
  made.members = std::move(members);
  made.tag = tag;
  made.is_rehearsed = true;
  state().expected = &made;
}

bool end_rehearsal() {
  const std::scoped_lock lock(state().mutex);
  state().expected = nullptr;
  bool has_run = true;
  for (Communicator& communicator : state().communicators) {
    if (communicator.is_rehearsed.exchange(false)) has_run = false;
  }
  return has_run;
}

Communicator& split(int key) {
  std::unique_lock lock(state().mutex);
  Communicator* expected = std::exchange(state().expected, nullptr);
  if (expected != nullptr && expected->rank == key) return *expected;
  Communicator& unknown = state().communicators.emplace_back();
  unknown.rank = key;
  lock.unlock();
  fail(
      "XLA asks for a group of devices that no compiled program has shown. Compile a program in "
      "this process, rather than loading it. If you did, update Sennit.");
  return unknown;
}

sennit_status join(Communicator& communicator) {
  const std::vector<int>& members = communicator.members;
  if (communicator.group != nullptr) return SENNIT_OK;
  if (std::ssize(members) == sennit_size(world()) && std::ranges::is_sorted(members)) {
    communicator.group = world();
    return SENNIT_OK;
  }
  const std::string name = name_of(communicator);
  sennit_group_options options = SENNIT_GROUP_OPTIONS_INIT;
  options.name = name.c_str();
  const sennit_status status =
      sennit_subgroup(world(), members.data(), members.size(), &options, &communicator.group);
  const std::scoped_lock lock(state().mutex);
  state().subgroups.push_back(communicator.group);
  return status;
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
  } else if (status != SENNIT_OK && keep_failure(sennit_last_error())) {
    abort_groups();
  }
  if (--communicator.uses == 0) communicator.user.store({}, std::memory_order_release);
  return state().has_failed ? kFailure : kSuccess;
}

int fail(const std::string& reason) {
  if (keep_failure("sennit: " + reason)) abort_groups();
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
