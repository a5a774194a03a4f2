// One rank's part in one group: it takes the group's calls, and starts and ends them in order.
#pragma once

#include <array>
#include <memory>

#include "collectives/call.hpp"
#include "collectives/nan_check.hpp"
#include "collectives/round.hpp"
#include "group/cuda_calls.hpp"
#include "group/membership.hpp"
#include "group/operation.hpp"
#include "group/process.hpp"
#include "group/request.hpp"
#include "group/sequencer.hpp"
#include "state/group_state.hpp"

namespace sennit {

// Group and Work are handles to a Member. A call runs in one of three ways:
//
// - inline: a short blocking call runs under the lock, with no object;
// - as an Operation, which is queued, and lives on the stack if the call blocks;
// - in a Place, a reserved turn whose collectives run at once.
class Member final : GroupState::Owner, public std::enable_shared_from_this<Member> {
  // First, so that the other parts are destroyed while the process's services still exist.
  std::shared_ptr<Process> process_;

 public:
  static std::shared_ptr<Member> create(const std::shared_ptr<Process>& process, int rank, int size,
                                        const GroupOptions& options);
  static Group group_of(std::shared_ptr<Member> member) { return Group(std::move(member)); }
  // Throws if `group` has been moved from, or belongs to the parent of this process.
  static Member& of(auto& group) {
    if (!group.member_) [[unlikely]] {
      throw Error(Cause::closed, "this Group has been moved from");
    }
    group.member_->check_not_inherited();
    return *group.member_;
  }
  // Returns null if `group` has been moved from.
  static Member* find(const Group& group) { return group.member_.get(); }

  // These take the lock.
  // Each of the two makes a blocking or an asynchronous call, as its options say.
  // `sent` is what send_ahead() has returned for the request.
  Work collective(const Request& request, const CallOptions& options, int sent = 0);
  Work message(Kind kind, const Buffer& data, int rank, std::int64_t tag,
               const CallOptions& options);
  // Sends the data of the collectives that this thread's body will make next, for as long as they
  // are short and the links have room. Returns the number of messages sent for each that it
  // reached.
  std::vector<int> send_ahead(std::span<const Request> requests);
  // Returns true if a collective issued now would have to wait. A thread that has a place in the
  // sequence first waits for that to be reached.
  [[nodiscard]] bool is_busy(Lane lane);
  void set_timeout(std::chrono::milliseconds timeout);
  // Returns the group's failure, or null.
  [[nodiscard]] std::exception_ptr error();
  // Throws the group's failure, if it has one.
  void raise_failure();
  [[noreturn]] void fail_and_throw(const std::exception_ptr& local_error);
  // Records that a caller is being given the error of an asynchronous call.
  void note_error();
  // Records that a call was refused for its arguments. Members that wait for it will be told.
  void note_refusal(const Error& error);

  // These need the lock.
  // Queues or starts an operation. Inside a callback this can first wait, without the lock.
  void submit(Operation& operation, bool is_by_caller = true);
  // Submits a blocking operation, waits for it, and throws its error.
  Work run_to_end(Operation& operation);
  // Lets the sequence go on, while `operation` stays pending.
  void leave_turn(Operation& operation);
  // Submits an asynchronous operation, and returns the Work that owns it.
  Work post(std::unique_ptr<Operation> posted);
  // Ends an operation, whatever its stage, and starts what was waiting for that.
  void finish(Operation& operation, std::exception_ptr error = nullptr);
  // Starts the queued operations whose turn has come.
  void advance(Lane lane);
  // Each of these three fails the group on every member.
  void fail(Failure failure) { watch().fail(state, std::move(failure)); }
  [[gnu::noinline]] void fail_because(const std::exception_ptr& local_error);
  void fail_unless_helped();  // if no thread can run users' code
  // Returns the error of a call that the group can no longer serve.
  [[nodiscard, gnu::noinline]] std::exception_ptr error_for_call();
  // Ends every call that the failure covers, or every call if the group is closed.
  void end_failed_calls() override;

  // Throws in a forked child, where the lock itself may be held by a thread that is gone.
  void check_not_inherited() const {
    if (process_->is_inherited()) [[unlikely]] {
      refuse_inherited();
    }
  }

  [[nodiscard]] Process& process() const { return *process_; }
  [[nodiscard]] Engine& engine() const { return process_->engine; }
  [[nodiscard]] Watch& watch() const { return process_->watch(); }
  [[nodiscard]] Timeline& timeline() const { return process_->timeline; }
  [[nodiscard]] const WaitHooks& hooks() const { return hooks_; }
  [[nodiscard]] Duration timeout() const { return timeout_; }
  [[nodiscard]] bool must_check_for_nan(const Signature& call) const {
    return checks_nan_ && reduces(call.kind) && can_be_nan(call.dtype);
  }
  Sequencer& sequencer(Lane lane) { return sequencers_[index_of(lane)]; }
  Workspace& workspace(Lane lane) { return workspaces_[index_of(lane)]; }

  GroupState state;
  Membership membership;
  std::unique_ptr<Layout> layout;  // set once the group is joined
  CudaSlot cuda;

 private:
  friend class Membership;  // which completes the join, and shares the Process with a subgroup

  Member(std::shared_ptr<Process> process, Roster roster, const GroupOptions& options);
  ~Member() = default;

  [[nodiscard]] bool allows_inline_calls() const;
  [[nodiscard]] bool allows_inline_collective();
  [[nodiscard, gnu::noinline]] bool is_in_plain_body();
  [[nodiscard]] bool is_short(const Request& request, const Round& round) const;
  [[nodiscard]] bool are_inline_calls_brief() const;
  [[nodiscard]] Timeline::Position begin_inline(const Signature& signature,
                                                std::uint64_t number) const;
  void end_inline(Timeline::Position position);
  template <class Type, class... Arguments>
  [[gnu::noinline]] Work run(const CallOptions& options, const Arguments&... arguments);
  [[gnu::noinline]] void order_among_callbacks(Operation& operation, Place* place);
  void start(Operation& operation);

  [[noreturn, gnu::noinline]] void refuse_inherited() const;
  bool fail_receive(PendingCall& call, const Failure& cause) override;
  [[nodiscard]] std::uint64_t thread_behind(Lane lane) const override;

  WaitHooks hooks_;
  Duration timeout_;
  bool checks_nan_ =
      false;  // true if any member has asked for that; fixed once the group is joined
  std::array<Sequencer, kSequences> sequencers_;
  std::array<Workspace, kSequences> workspaces_;
};

}  // namespace sennit
