// Tracks the callbacks that have been attached and have not returned, so that the collectives that
// they issue pair up alike on every rank.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>

#include "base/clock.hpp"
#include "base/per_process.hpp"
#include "links/origin.hpp"

namespace sennit {

class Place;
class Process;
class Sequencer;

// A callback's home is the sequence of the calls that it waits for. There it has a Place, which
// fixes its order. In any other sequence, and if it has no home, its collectives join the tail
// whenever it runs. Two things keep that from pairing the wrong calls:
//
// - It first waits for the callbacks that the same thread attached earlier, which settles the order
//   among callbacks.
// - Its collectives carry an Origin that names it. If they race with others, ranks that saw
//   different orders get an error.
//
// Attachments have a mutex of their own, which may be taken under an engine's lock.
class Attachment {
 public:
  // The longest that one callback waits for another, or for a call outside its own sequence. What
  // it waits for may depend on it in a way that Sennit cannot see.
  static constexpr Duration kPatience = 2s;

  // `home` and `process` may be null. `code` names the callback's code, alike on every rank.
  Attachment(const Sequencer* home, const Process* process, std::string_view code);
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment() { end(); }

  // Runs the callback on this thread.
  void run(const std::function<void()>& callback);

  // Returns true if any callback of this process is outstanding. Only those whose attaching
  // happened before the caller's call matter, so a relaxed load is enough.
  static bool any() { return outstanding_.load(std::memory_order_relaxed) > 0; }
  // Returns the callback that this thread is running, or null.
  static Attachment* current();
  // Returns the origin of a collective that this thread issues in `sequence`. `place` is the
  // thread's own place there, or null.
  static Origin origin_in(const Sequencer& sequence, const Place* place, const Process& process);

  // See the function of this name in sennit/detail.hpp.
  static std::uint64_t note_change_of_members();
  // The last change that had ended when the code that this thread runs was attached or queued.
  // Outside such code, the last of all.
  static std::uint64_t last_change_seen();

  [[nodiscard]] const Sequencer* home() const { return home_; }
  // Waits for earlier callbacks that could also issue collectives in `sequence` without a place.
  // Returns false if it ran out of patience. Call it without the engine's lock.
  [[nodiscard]] bool await_earlier(const Sequencer& sequence) const;

 private:
  struct Registry;

  // Counts the callbacks that a thread or a callback has attached, apart for each code. So one that
  // only some ranks attach, such as for logging, does not change the others' names.
  template <std::size_t kCodes>
  struct Counts {
    std::uint64_t next(std::uint64_t code) {
      for (auto& [known, count] : by_code) {
        if (count == 0) known = code;
        if (known == code) return ++count;
      }
      return ++of_other_codes;
    }

    std::array<std::pair<std::uint64_t, std::uint64_t>, kCodes> by_code{};
    std::uint64_t of_other_codes = 0;
  };

  [[nodiscard]] Origin own_origin_in(const Sequencer* sequence) const {
    return sequence == home_ ? at_home_ : elsewhere_;
  }
  [[nodiscard]] bool runs_on_this_thread() const;
  [[nodiscard]] bool is_of(const Process* process) const;
  void end();

  static inline std::atomic<int> outstanding_ = 0;
  static thread_local Counts<64> attached_by_thread_;

  const Sequencer* home_;
  const Process* process_;
  Registry* registry_;  // null once the callback has returned
  std::uint32_t generation_ = fork_generation();
  std::uint64_t code_;
  std::uint64_t last_change_ = last_change_seen();
  // A callback that another attaches inherits these two: the program's thread that attached the
  // outermost one, and the number that orders it among all that the program has attached.
  std::uint64_t thread_;
  std::uint64_t root_ = 0;
  Origin at_home_;
  Origin elsewhere_;
  Counts<8> attached_;
  Attachment* outer_ = nullptr;  // what its thread was running before
  bool is_overdue_ = false;      // a later callback has given up waiting for it
  bool has_called_ = false;      // it has issued a collective
};

}  // namespace sennit
