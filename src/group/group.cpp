#include "sennit/group.hpp"

#include "base/error.hpp"
#include "group/cuda_calls.hpp"
#include "group/member.hpp"

namespace sennit {
namespace {

// Fails the group when a call runs out of memory, since the other ranks are waiting for that call.
[[noreturn, gnu::noinline]] void fail_for_memory(const Group& group) {
  Member::of(group).fail_and_throw(std::current_exception());
}

[[noreturn, gnu::noinline]] void pass_on(const Error& error, const Group& group) {
  if (Member* member = Member::find(group)) member->note_refusal(error);
  throw;
}

template <Kind kind, bool kHasOwnInput = false>
Work check_and_call(Group& group, const CallOptions& options, const ConstParts& input,
                    const Parts& output, int root = 0, Reduction reduction = {}) try {
  Member& member = Member::of(group);
  Request request(member.state.roster, kind, input, output, root, reduction);
  if constexpr (kHasOwnInput) request.read_from(input.whole);
  if constexpr (kind == Kind::gather || kind == Kind::scatter) {
    if (options.has_equal_parts) request.sign_equal_parts();
  }
  if (reduces(kind) && reduction.op == Op::function && options.function == nullptr) [[unlikely]] {
    refuse(name(kind), ": Op::function is only for bindings");
  }
  if (options.only_check) [[unlikely]] {
    return {};
  }
  // The request is passed as a copy, so that the inline path can keep the original in registers.
  if (request.device != kHost) [[unlikely]] {
    return cuda_collective(member, Request(request), options);
  }
  return member.collective(request, options);
} catch (const std::bad_alloc&) {
  fail_for_memory(group);
} catch (const Error& error) {
  pass_on(error, group);
}

// Each kind of collective gets its own copy of the checks and of the inline path, from which the
// compiler drops what only other kinds need. Functions that are called off that path must be
// noinline, or flattening inlines the whole library, and compiling takes a quarter of an hour.
template <Kind kind, bool kHasOwnInput = false>
[[gnu::flatten]] Work collective(Group& group, const CallOptions& options, const ConstParts& input,
                                 const Parts& output, int root = 0, Reduction reduction = {}) {
  return check_and_call<kind, kHasOwnInput>(group, options, input, output, root, reduction);
}

template <Kind kind>
[[gnu::flatten]] Work message(Group& group, const CallOptions& options, const Buffer& data,
                              int rank, std::int64_t tag) try {
  Member& member = Member::of(group);
  check_message(member.state.roster, kind, data, rank, tag);
  if (options.only_check) [[unlikely]] {
    return {};
  }
  if (data.device != kHost) [[unlikely]] {
    return cuda_message(member, kind, Buffer(data), rank, tag, options);
  }
  return member.message(kind, data, rank, tag, options);
} catch (const std::bad_alloc&) {
  fail_for_memory(group);
} catch (const Error& error) {
  pass_on(error, group);
}

}  // namespace

Group::Group(Store& store, int rank, int size, const GroupOptions& options)
    : Group(Membership::join(store, rank, size, options, Settings::from(process_environment()))) {}

Group::Group(std::shared_ptr<Member> member) : member_(std::move(member)) {}

Group::Group(Group&& other) noexcept = default;

Group& Group::operator=(Group&& other) noexcept {
  if (this != &other) {
    close();
    member_ = std::move(other.member_);
  }
  return *this;
}

Group::~Group() { close(); }

Group Group::subgroup(std::span<const int> ranks, const GroupOptions& options) {
  return Member::of(*this).membership.subgroup(ranks, options);
}

int Group::rank() const { return member_ ? member_->state.roster.rank : -1; }
int Group::size() const { return member_ ? member_->state.roster.size() : 0; }
void Group::set_timeout(std::chrono::milliseconds timeout) {
  Member::of(*this).set_timeout(timeout);
}

Work Group::all_reduce(Buffer data, Reduction reduction, const CallOptions& options) {
  return collective<Kind::all_reduce>(*this, options, {}, data, 0, reduction);
}

Work Group::all_reduce_into(ConstBuffer input, Buffer output, Reduction reduction,
                            const CallOptions& options) {
  return collective<Kind::all_reduce, true>(*this, options, input, output, 0, reduction);
}

Work Group::scan(Buffer data, Reduction reduction, const CallOptions& options) {
  return check_and_call<Kind::scan>(*this, options, {}, data, 0, reduction);
}

Work Group::exclusive_scan(Buffer data, Reduction reduction, const CallOptions& options) {
  return check_and_call<Kind::exclusive_scan>(*this, options, {}, data, 0, reduction);
}

Work Group::reduce(Buffer data, int root, Reduction reduction, const CallOptions& options) {
  return collective<Kind::reduce>(*this, options, {}, data, root, reduction);
}

Work Group::reduce_scatter(ConstParts input, Buffer output, Reduction reduction,
                           const CallOptions& options) {
  return collective<Kind::reduce_scatter>(*this, options, input, output, 0, reduction);
}

Work Group::broadcast(Buffer data, int root, const CallOptions& options) {
  return collective<Kind::broadcast>(*this, options, {}, data, root);
}

Work Group::all_gather(ConstBuffer input, Parts output, const CallOptions& options) {
  return collective<Kind::all_gather>(*this, options, input, output);
}

Work Group::gather(ConstBuffer input, Parts output, int root, const CallOptions& options) {
  return collective<Kind::gather>(*this, options, input, output, root);
}

Work Group::scatter(ConstParts input, Buffer output, int root, const CallOptions& options) {
  return collective<Kind::scatter>(*this, options, input, output, root);
}

Work Group::all_to_all(ConstParts input, Parts output, const CallOptions& options) {
  return collective<Kind::all_to_all>(*this, options, input, output);
}

Work Group::barrier(const CallOptions& options) {
  Member& member = Member::of(*this);
  if (member.cuda.is_used.load(std::memory_order_relaxed) && !options.only_check) [[unlikely]] {
    if (auto work = barrier_after_cuda(member, options)) return std::move(*work);
  }
  return collective<Kind::barrier>(*this, options, {}, {});
}

Work Group::send(ConstBuffer data, int destination, std::int64_t tag, const CallOptions& options) {
  return message<Kind::send>(*this, options, only_read(data), destination, tag);
}

Work Group::recv(Buffer data, int source, std::int64_t tag, const CallOptions& options) {
  return message<Kind::recv>(*this, options, data, source, tag);
}

std::exception_ptr Group::error() const {
  Member& member = Member::of(*this);
  std::exception_ptr failure = member.error();
  if (failure) member.cuda.poller.note_raised();
  return failure;
}

void Group::close() noexcept try {
  if (member_) member_->membership.close();
} catch (const std::exception& error) {
  write_log(LogLevel::error, message_of(error));
}

void Group::abort() noexcept try {
  if (member_) member_->membership.abort();
} catch (const std::exception& error) {
  write_log(LogLevel::error, message_of(error));
}

}  // namespace sennit
