// The API that only Sennit's own bindings use. It may change in any release.
//
// These fields of the public options belong here too:
//
// GroupOptions::hooks             See WaitHooks.
// GroupOptions::names_may_differ  Members that meet with no store may give different names.
// CallOptions::shape              Shown in messages, and never compared.
// CallOptions::keep_alive         Held until an asynchronous call is done and its Work is gone. It
//                                 is released on a thread that holds none of Sennit's locks, and
//                                 that no call depends on.
// CallOptions::only_check         Checks a call's arguments, and does not make the call.
// CallOptions::on_given_stream    An asynchronous call that is enqueued whole goes on `stream`
//                                 itself, which is the current one or comes from stream_for().
// CallOptions::has_equal_parts    Every rank of a gather or a scatter knows that the parts are
// equal,
//                                 so the ranks compare the count with the rest of the call.
// CallOptions::function           The operator of Op::function. It must outlive the call.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "sennit/error.hpp"
#include "sennit/export.hpp"
#include "sennit/group.hpp"

namespace sennit::cuda {
class StartEvent;
}

namespace sennit::detail {

// Records that a binding refused a call's arguments before the call reached the group. Members that
// wait for that call are then told why it never came.
SENNIT_API void note_refusal(const Group& group, const Error& error);

// Runs `body` on a helper thread, in the place that a collective issued now would take. Collectives
// that `body` issues on this group start at once, and block until they end. This makes one
// asynchronous call out of several steps, such as packing, reducing and unpacking. If `body`
// throws, the Work and the group fail. With a CUDA `device`, the place is in the CUDA sequence, and
// `body` also waits for the work that is on `stream` now. If `is_awaited`, `body` stands for a
// blocking call, and never runs if the wait for its turn is interrupted.
SENNIT_API Work enqueue(const Group& group, std::function<void()> body, int device = kHost,
                        void* stream = nullptr, bool is_awaited = false);
// Does the same as one blocking all_reduce for each buffer, with the options of the same index. The
// buffers must be on the host, and must not overlap. In a body, short ones share a round trip.
SENNIT_API void all_reduce_each(Group& group, std::span<const Buffer> buffers, Reduction reduction,
                                std::span<const CallOptions> options);
// Returns true if a collective issued now would have to wait for earlier ones.
SENNIT_API bool is_busy(const Group& group, int device);
// Waits until a collective issued now would start at once.
SENNIT_API void await_turn(const Group& group, int device);

// Like Work::then(), for a `hook` that only completes a future. The hook starts as soon as the call
// has ended, without waiting for earlier callbacks. If it does issue a collective, that is ordered
// like a callback's.
SENNIT_API void on_completion(Work& work, std::function<void(std::exception_ptr)> hook);

// Like sennit::wait_any(), for works that do not lie side by side.
SENNIT_API std::size_t wait_any(std::span<const Work* const> works,
                                std::chrono::milliseconds timeout);

// A binding's own operator. It runs on a helper thread, and gets whole buffers of host memory. It
// must replace `low`, the value of the lower ranks, with the reduction of the two. What it throws
// fails the group. It is shared, since it may still be running when a call has failed.
struct Operator {
  using Combine = std::function<void(std::span<std::byte> low, std::span<const std::byte> high)>;
  std::shared_ptr<const Combine> combine;
};

// A serialised object. Only its sender knows its length beforehand.
struct Object {
  using Memory = std::byte[];  // NOLINT(*-c-arrays): a vector would fill it with zeros
  std::unique_ptr<Memory> data;
  std::size_t size = 0;
};
enum class ObjectCall : std::uint8_t { broadcast, all_gather, gather, scatter, all_to_all };
// Makes one blocking collective of objects. `inputs` has what this rank gives: none, one, or one
// for each rank. Returns what it gets, likewise. The root of a broadcast gets none.
SENNIT_API std::vector<Object> exchange_objects(Group& group, ObjectCall call,
                                                std::span<const std::span<const std::byte>> inputs,
                                                int root);
// An object is one message, and is an error to any receive but the second of these.
SENNIT_API Work send_object(Group& group, std::span<const std::byte> object, int destination,
                            std::int64_t tag, const CallOptions& options);
SENNIT_API Object recv_object(Group& group, int source, std::int64_t tag);

// Where an asynchronous call, or a callback, stands in its group's order.
struct Position {
  std::weak_ptr<Member> member;
  int lane = 0;
  std::uint64_t serial = 0;
};
SENNIT_API Position position_of(const Work& work);
// Call this before waiting for a future, even one that is done. A callback that is ordered ahead of
// `position` could hold up what it waits for, so if this thread is running one, that moves behind.
SENNIT_API void make_way_for(const Position& position);
// Call this next. It drives the links for a while, and if the awaited call ends meanwhile, runs its
// completion hook on this thread. That saves two hand-offs between threads.
SENNIT_API void help_to_complete(const Position& position);
// Stops that for a hook that may run users' code, which a waiter could have to outlive or unblock.
SENNIT_API void complete_on_helper(const Position& position);
// Returns true if `position` is this thread's own callback, or one that waits for that.
SENNIT_API bool waits_for_caller(const Position& position);

// Gives a callback on a binding's future the order that Work::then() gives. Make one where the
// program attaches the callback.
class SENNIT_API Callback {
 public:
  // `awaited` are the calls and callbacks that the future waits for. `code` names the callback's
  // code, alike on every rank.
  Callback(std::span<const Position> awaited, std::string_view code);
  Callback(const Callback&) = delete;
  Callback& operator=(const Callback&) = delete;
  ~Callback();

  // Runs the callback, once, on whichever thread is to run it.
  void run(const std::function<void()>& code);
  // Returns true if all that is awaited lies in one sequence. The other functions need that.
  [[nodiscard]] bool has_home() const;
  // How long to wait for the future before looking whether it is done. max() means without limit.
  [[nodiscard]] std::chrono::milliseconds patience() const;
  // If the future is done, call run() at once, and then this for the callback's position.
  [[nodiscard]] Position position_after_run() const;
  // If not, call these two, in either order: set_ready() when the future gets done. A helper thread
  // then calls `start`, which must call run().
  Position reserve(std::function<void()> start);
  void set_ready();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Makes finish_calls(), and the process's exit, wait for pending calls until they end or time out.
SENNIT_API void finish_calls_on_close(const Group& group);
// Waits until the group's pending collectives and sends have ended, but only if
// finish_calls_on_close() has been called. Throws only what the interrupt hook throws.
SENNIT_API void finish_calls(const Group& group);

// Joins like Group's constructor, but does not change the environment, which only the program's own
// thread may do. That thread must call advise_nccl() afterwards.
SENNIT_API Group join_in_background(Store& store, int rank, int size, const GroupOptions& options);
// Tells NCCL, through the environment, which interface reaches the group's other hosts.
SENNIT_API void advise_nccl(const Group& group);

// Returns true if every link that this member has used sends by RDMA now.
SENNIT_API bool uses_only_rdma(const Group& group);

// Returns the ranks that are left without any that some member excludes, or finds dead. All of them
// must call this, and get the same result. It works on a group that has failed or been closed.
// After a timeout it may be called again, and keeps the exclusions that it has learnt of.
SENNIT_API std::vector<int> agree_on_survivors(const Group& group, std::span<const int> excluded,
                                               std::chrono::milliseconds timeout);
// Makes the subgroup of that result. If another member dies meanwhile, the new group is returned
// all the same, has failed, and can be shrunk in its turn.
SENNIT_API Group shrink(const Group& group, std::span<const int> survivors,
                        const GroupOptions& options);
// Like Group::close(), for a process that goes on: it waits only for calls that make progress.
SENNIT_API void retire(const Group& group);
// Returns a number for each member that is the same in all groups of its process.
SENNIT_API std::vector<std::uint64_t> processes_of(const Group& group);
// Returns true if closing the group would wait for some call.
SENNIT_API bool has_calls_to_finish(const Group& group);
// For a binding that puts a new group in an old one's place. The first numbers such a change, from
// 1. The second returns true if this thread runs a callback that was attached before it.
SENNIT_API std::uint64_t note_change_of_members();
SENNIT_API bool is_in_callback_from_before(std::uint64_t change);

// What Group::own_handle() and Group::from_handles() use. It keeps the process's listeners and
// links for as long as it lives. Each Endpoint has a handle, and a set of used epochs, of its own.
class SENNIT_API Endpoint {
 public:
  // It shares the links that rank `rank` of a group named `name` would have.
  Endpoint(const std::string& name, int rank);
  // It shares the links of `group`.
  explicit Endpoint(const Group& group);

  [[nodiscard]] std::string handle() const;
  // Calls `once_accepted` when the arguments have been checked, and before it waits for anyone.
  Group join(
      std::span<const std::string> handles, std::int64_t epoch, const GroupOptions& options,
      const std::function<void()>& once_accepted = [] {});

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Closes every group of this process and waits, for a bounded time, until callbacks have returned
// and every keep_alive is released. This runs automatically at exit(). A language runtime calls it
// earlier, while callbacks can still run.
SENNIT_API void close_all_groups() noexcept;
// Closes every group that could still run a callback or wake a thread. This is for a language
// runtime that is about to stop its other threads, but may yet make blocking calls in destructors.
SENNIT_API void close_busy_groups() noexcept;

// The Python package calls these three through ctypes, with neither of its native modules loaded.
// The first writes a warning, unless SENNIT_LOG forbids it. The second warns, once for each, of
// environment variables that look like Sennit's settings but are unknown. The third notes in any
// record that the process is ending with an uncaught exception.
extern "C" SENNIT_API void sennit_detail_warn(const char* text) noexcept;
extern "C" SENNIT_API void sennit_detail_warn_of_unknown_settings() noexcept;
extern "C" SENNIT_API void sennit_detail_note_exception(const char* type,
                                                        const char* site) noexcept;

// How a call on CUDA memory runs. All but the first are enqueued whole before the call returns.
enum class CudaWay : std::uint8_t {
  paused,    // the host wait: the GPU is given only work that can run at once
  blocking,  // the host wait, in a group that has captured
  ordered,   // stream order
  captured,
};
// Returns how a collective, or a message, would run if it were issued now. Errors name `call`.
SENNIT_API CudaWay way_of(const Group& group, const char* call, int device, void* stream,
                          bool is_message);

struct Message {
  bool is_send;
  Buffer data;
  int rank;
  std::int64_t tag;
};
// Returns the stream of an asynchronous call that is enqueued whole: of a `lone` message, or if
// that is null, of a collective or a batch. It is never destroyed.
SENNIT_API void* stream_for(const Group& group, int device, const Message* lone);
// Enqueues messages on one GPU as one script, in which none waits for another, and which is ordered
// with the group's collectives. Returns a Work for each.
SENNIT_API std::vector<Work> batch(const Group& group, std::span<const Message> messages,
                                   const CallOptions& options);

// Gives the group stream order, unless a setting says otherwise. Call it before any CUDA call.
SENNIT_API void prefer_stream_order(const Group& group);
SENNIT_API bool is_stream_ordered(const Group& group);
// Makes the group's first call on `device` now. Afterwards lone messages are ordered with its
// collectives too. All members must call this.
SENNIT_API void bind_to_gpu(Group& group, int device);
// Waits until the GPU has finished the group's collectives and batches that were enqueued whole,
// and, unless `device` is kHost, the work that is on `stream` now. Throws the group's failure.
SENNIT_API void await_gpu(const Group& group, int device = kHost, void* stream = nullptr);
// Like Work::wait(), but it blocks in stream order too.
SENNIT_API void wait_on_host(const Work& work,
                             std::chrono::milliseconds timeout = std::chrono::milliseconds::max());
// Throws the group's failure, if it has one.
SENNIT_API void raise_failure(const Group& group);
// Returns true if calls that had returned have failed, and no caller has been given the error.
// A null `group` stands for all that this process has had.
SENNIT_API bool has_unraised_failure(const Group* group);

// Marks the end of the work that is on a CUDA stream when the mark is made.
class SENNIT_API StreamMark {
 public:
  StreamMark(int device, void* stream);

  [[nodiscard]] bool has_passed() const;

 private:
  std::shared_ptr<const cuda::StartEvent> event_;
};

// Runs `body`, which may allocate GPU memory and wait for a GPU, without spoiling a CUDA graph that
// another thread is capturing.
SENNIT_API void run_beside_captures(const std::function<void()>& body);

}  // namespace sennit::detail
