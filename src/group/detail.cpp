// The functions of sennit/detail.hpp that concern one group, and their older names.
#include "sennit/detail.hpp"

#include "group/cuda_calls.hpp"
#include "group/member.hpp"
#include "group/place.hpp"

namespace sennit {
namespace detail {
namespace {

Lane lane_for(int device) { return device == kHost ? Lane::cpu : Lane::cuda; }

}  // namespace

Group join_in_background(Store& store, int rank, int size, const GroupOptions& options) {
  return Membership::join(store, rank, size, options, Settings::from(process_environment()), false);
}

Work enqueue(const Group& group, std::function<void()> body, int device, void* stream,
             bool is_awaited) try {
  Member& member = Member::of(group);
  return device == kHost ? Place::enqueue(member, Lane::cpu, std::move(body), is_awaited)
                         : cuda_enqueue(member, std::move(body), device, stream, is_awaited);
} catch (const std::bad_alloc&) {
  Member::of(group).fail_and_throw(std::current_exception());
}

void all_reduce_each(Group& group, std::span<const Buffer> buffers, Reduction reduction,
                     std::span<const CallOptions> options) try {
  Member& member = Member::of(group);
  std::vector<Request> requests;
  requests.reserve(buffers.size());
  for (const Buffer& data : buffers) {
    requests.emplace_back(member.state.roster, Kind::all_reduce, ConstParts(), data, 0, reduction);
  }
  for (std::size_t next = 0; next < requests.size();) {
    std::vector<int> head_starts = member.send_ahead(std::span(requests).subspan(next));
    if (head_starts.empty()) head_starts.push_back(0);
    for (const int sent : head_starts) {
      member.collective(requests[next], options[next], sent);
      ++next;
    }
  }
} catch (const std::bad_alloc&) {
  Member::of(group).fail_and_throw(std::current_exception());
}

bool is_busy(const Group& group, int device) { return Member::of(group).is_busy(lane_for(device)); }

void await_turn(const Group& group, int device) {
  if (!is_busy(group, device)) return;
  Place::enqueue(Member::of(group), lane_for(device), [] {}, false).wait();
}

void note_refusal(const Group& group, const Error& error) {
  Member::find(group)->note_refusal(error);
}

void finish_calls_on_close(const Group& group) {
  Member::of(group).membership.finish_calls_on_close();
}

void finish_calls(const Group& group) { Member::find(group)->membership.finish_calls(false); }

}  // namespace detail

// NOLINTBEGIN(*-function-const): as released
Work Group::enqueue(std::function<void()> body, int device, void* stream) {
  return detail::enqueue(*this, std::move(body), device, stream);
}

void Group::await_turn(int device) { detail::await_turn(*this, device); }
// NOLINTEND(*-function-const)

void close_all_groups() noexcept { detail::close_all_groups(); }

}  // namespace sennit
