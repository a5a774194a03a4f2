#include "group/attachment.hpp"

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>

#include "base/hash.hpp"
#include "base/per_process.hpp"
#include "group/place.hpp"
#include "group/sequencer.hpp"
#include "runtime/thread.hpp"

namespace sennit {
namespace {

thread_local Attachment* running_callback = nullptr;
std::atomic<std::uint64_t> changes_of_members = 0;

}  // namespace

thread_local Attachment::Counts<64> Attachment::attached_by_thread_;

struct Attachment::Registry {
  Registry() { outstanding_ = 0; }  // a forked child has none of its parent's

  // Returns an outstanding callback that has no place in `sequence`, whose root is at most
  // `last_root`, and that `accepts`. It leaves out those that the calling thread is inside.
  template <class Accepts>
  [[nodiscard]] Attachment* find_rival(const Sequencer& sequence, std::uint64_t last_root,
                                       const Accepts& accepts) const {
    for (const auto& [home, callbacks] : by_home) {
      if (home == &sequence) continue;
      for (const auto& [root, callback] : callbacks) {
        if (root > last_root) break;
        if (!callback->runs_on_this_thread() && accepts(*callback)) return callback;
      }
    }
    return nullptr;
  }

  std::mutex mutex;
  std::condition_variable ended;
  std::map<const Sequencer*, std::set<std::pair<std::uint64_t, Attachment*>>> by_home;
  std::uint64_t roots = 0;
  // Code whose last callback to be waited for in vain then returned without issuing a collective.
  // It is not waited for again, or a loop that keeps one pending would stall at each step.
  std::set<std::uint64_t> idle_code;
};

// A callback's name is its code and its position among the callbacks of that code that its parent
// attached. At home it stands where a call made by its parent would, and has that call's origin.
Attachment::Attachment(const Sequencer* home, const Process* process, std::string_view code)
    : home_(home),
      process_(process),
      registry_(&per_process<Registry>()),
      code_(mix(0, code)),
      thread_(this_thread()) {
  Attachment* parent = running_callback;
  const std::scoped_lock lock(registry_->mutex);
  root_ = parent != nullptr ? parent->root_ : ++registry_->roots;
  registry_->by_home[home].emplace(root_, this);
  outstanding_.fetch_add(1, std::memory_order_relaxed);
  std::uint64_t name = code_;
  if (parent != nullptr) {
    thread_ = parent->thread_;
    at_home_ = parent->own_origin_in(home);
    name = mix(mix(name, parent->elsewhere_.issuer()), parent->attached_.next(code_));
  } else {
    name = mix(name, attached_by_thread_.next(code_));
  }
  // An Origin reserves the lowest and the highest value. A nested
  // callback always counts as contended: on a rank where its parent has yet to run, nothing knows
  // of it.
  elsewhere_ = {name >> (Origin::kFlagBits + 1) | 1,
                parent != nullptr ? unsigned{Origin::kContended} : 0U};
}

void Attachment::end() {
  Registry* registry = std::exchange(registry_, nullptr);
  if (registry == nullptr || generation_ != fork_generation()) return;
  const std::scoped_lock lock(registry->mutex);
  const auto callbacks = registry->by_home.find(home_);
  callbacks->second.erase({root_, this});
  if (callbacks->second.empty()) registry->by_home.erase(callbacks);
  // Without memory for the entry, the code is merely waited for again.
  if (is_overdue_ && !has_called_) thrown_by([&] { registry->idle_code.insert(code_); });
  outstanding_.fetch_sub(1, std::memory_order_relaxed);
  registry->ended.notify_all();
}

void Attachment::run(const std::function<void()>& callback) {
  outer_ = std::exchange(running_callback, this);
  const std::exception_ptr thrown = thrown_by(callback);
  running_callback = outer_;
  end();
  if (thrown) std::rethrow_exception(thrown);
}

Attachment* Attachment::current() { return running_callback; }

// A callback that makes a change itself may go on to use the group.
std::uint64_t Attachment::note_change_of_members() {
  const std::uint64_t change = changes_of_members.fetch_add(1, std::memory_order_relaxed) + 1;
  if (running_callback != nullptr) running_callback->last_change_ = change;
  if (Place* place = Place::current()) place->last_change = change;
  return change;
}

std::uint64_t Attachment::last_change_seen() {
  if (running_callback != nullptr) return running_callback->last_change_;
  const Place* place = Place::current();
  return place != nullptr ? place->last_change : changes_of_members.load(std::memory_order_relaxed);
}

// One thread may drive several ranks, each with a Process of its own.
bool Attachment::is_of(const Process* process) const {
  return process_ == nullptr || process == nullptr || process_ == process;
}

bool Attachment::runs_on_this_thread() const {
  const Attachment* callback = running_callback;
  while (callback != nullptr && callback != this) callback = callback->outer_;
  return callback != nullptr;
}

Origin Attachment::origin_in(const Sequencer& sequence, const Place* place,
                             const Process& process) {
  Attachment* callback = running_callback;
  const Origin reserved = place != nullptr ? place->transfers.origin : Origin();
  if (callback == nullptr && place != nullptr) return reserved;

  const Origin own = callback != nullptr ? callback->own_origin_in(&sequence) : Origin();
  // A callback that runs inside another's place overtakes the queue. On a rank where it was not
  // ready so soon, it joins the tail.
  const bool overtakes =
      place != nullptr && own.issuer() != reserved.issuer() && !sequence.queue().empty();
  auto& registry = per_process<Registry>();
  const std::scoped_lock lock(registry.mutex);
  if (callback != nullptr && !std::exchange(callback->has_called_, true)) {
    registry.idle_code.erase(callback->code_);
  }
  const Attachment* rival =
      registry.find_rival(sequence, callback != nullptr ? callback->root_ : UINT64_MAX,
                          [&process](const Attachment& other) { return other.is_of(&process); });
  unsigned flags = own.flags() | reserved.flags();
  if (overtakes || rival != nullptr) flags |= Origin::kContended;
  if (callback != nullptr) flags |= Origin::kFromCallback;
  return {own.issuer(), flags};
}

bool Attachment::await_earlier(const Sequencer& sequence) const {
  auto& registry = per_process<Registry>();
  const auto find_earlier = [&] {
    return registry.find_rival(sequence, root_ - 1, [&](const Attachment& other) {
      return other.thread_ == thread_ && other.is_of(process_) && !other.is_overdue_ &&
             !registry.idle_code.contains(other.code_);
    });
  };
  std::unique_lock lock(registry.mutex);
  if (registry.ended.wait_for(lock, kPatience, [&] { return find_earlier() == nullptr; })) {
    return true;
  }
  while (Attachment* late = find_earlier()) late->is_overdue_ = true;
  return false;
}

}  // namespace sennit
