// The handle of an asynchronous call.
#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <span>

#include "sennit/export.hpp"

namespace sennit {

class Operation;

// Dropping a Work does not cancel its call. A blocking call returns a Work that is already done,
// at no cost. Several threads may use one Work at a time.
class SENNIT_API Work {
 public:
  Work() = default;
  Work(Work&& other) noexcept;
  Work& operator=(Work&& other) noexcept;
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;
  ~Work() {
    if (operation_ != nullptr) release();
  }

  // Returns true if the call has ended, with or without an error. Never blocks.
  [[nodiscard]] bool done() const;
  // Returns the call's error, or null if the call is pending or has succeeded.
  [[nodiscard]] std::exception_ptr error() const;
  // The rank that a finished recv received from, and the tag of its message.
  [[nodiscard]] int source() const;
  [[nodiscard]] std::int64_t tag() const;

  // Waits until the call has ended, and throws its error if it failed. This thread helps to move
  // the call's data meanwhile. In stream order it makes the call's stream wait instead, and throws
  // any failure of the group that is known by now.
  void wait();
  // Like wait(), but after `timeout` throws Cause::still_pending and leaves the call pending.
  void wait(std::chrono::milliseconds timeout);

  // Runs `callback` with error() once the call has ended: inline if it has ended already, and
  // otherwise on a helper thread. The callback must not throw.
  //
  // Either way, the collectives that a collective's callback issues on the same group are ordered
  // as if they were issued at the call to then(): after those made before it, and before those made
  // after it. If the callback waits for a later collective, its own collectives follow that one. A
  // call's callbacks run in the order in which they were attached.
  //
  // In stream order it calls wait(), but for the throwing, and runs `callback` at once.
  //
  // Inside a callback, then() first waits for a collective, and so runs inline.
  //
  // A callback's collectives on another group, and those of a send's or a receive's callback, come
  // after those of earlier callbacks. If they race with the program's own collectives, and ranks
  // see different orders, the group fails.
  void then(std::function<void(std::exception_ptr)> callback);

 private:
  friend class Operation;
  void release() noexcept;

  Operation* operation_ = nullptr;
  int source_ = -1;
  std::int64_t tag_ = 0;
};

// Waits until one of `works` has ended, with or without an error, and returns the index of the
// first that has. They may belong to different groups. After `timeout` it throws
// Cause::still_pending.
SENNIT_API std::size_t wait_any(std::span<const Work> works, std::chrono::milliseconds timeout =
                                                                 std::chrono::milliseconds::max());

}  // namespace sennit
