// How groups are made without a store: of another group's members, or of processes that are known.
#include <set>

#include "group/attachment.hpp"
#include "group/member.hpp"
#include "group/registry.hpp"
#include "sennit/detail.hpp"

namespace sennit {

// A member of a new group that has yet to join it, and the aliases at which all will meet.
struct Membership::Offshoot {
  std::shared_ptr<Member> member;
  std::vector<MemberInfo> known;
  std::uint64_t key = 0;
};

Membership::Offshoot Membership::plan_subgroup(std::span<const int> ranks,
                                               const GroupOptions& options, std::uint64_t key) {
  const Roster& roster = state_.roster;
  std::set<int> seen;
  GroupOptions chosen = options;
  for (const int rank : ranks) {
    if (!roster.has(rank))
      refuse("subgroup: rank ", rank, " is not in a group of size ", roster.size());
    if (!seen.insert(rank).second) refuse("subgroup: rank ", rank, " is listed twice");
    key = mix(key, static_cast<std::uint64_t>(rank));
    if (options.global_ranks.empty()) chosen.global_ranks.push_back(roster.global(rank));
  }
  if (!seen.contains(roster.rank))
    refuse("subgroup: the caller, rank ", roster.rank, ", is not listed");
  std::vector<MemberInfo> known;
  for (const int rank : ranks) {
    known.push_back({roster[rank].process, mix(key, static_cast<std::uint64_t>(rank)) | 1});
  }
  const auto own = std::ranges::find(ranks, roster.rank) - ranks.begin();
  return {register_member(static_cast<int>(own), static_cast<int>(ranks.size()), chosen,
                          member_.process().settings, member_.process_),
          std::move(known), key};
}

const std::shared_ptr<Process>& Membership::process() const { return member_.process_; }

Group Membership::subgroup(std::span<const int> ranks, const GroupOptions& options) {
  Offshoot next = plan_subgroup(ranks, options,
                                options.names_may_differ ? lineage_ : mix(lineage_, options.name));
  next.member->membership.meet([&next](Rendezvous& meeting) { meeting.join(next.known); });
  return Member::group_of(std::move(next.member));
}

Group Membership::join_once(std::shared_ptr<Process> process, std::span<const MemberInfo> known,
                            int rank, const GroupOptions& options) {
  const Settings& settings = process->settings;
  std::shared_ptr<Member> member =
      register_member(rank, static_cast<int>(known.size()), options, settings, std::move(process));
  member->membership.meet([&](Rendezvous& meeting) {
    const Watch::Change change(member->watch(), known);
    meeting.join_once(known);
  });
  advise_nccl(*member);
  return Member::group_of(std::move(member));
}

std::vector<int> Membership::agree_on_survivors(std::span<const int> excluded, Duration timeout) {
  const Roster& roster = state_.roster;
  for (const int rank : excluded) {
    if (!roster.has(rank)) refuse("rank ", rank, " is not in a group of size ", roster.size());
  }
  const Engine::Guard guard(member_.engine());
  const Watch::Change change(member_.watch(), roster.members());
  SurvivorAgreement agreement(member_.process().agreements(), roster, lineage_);
  return agreement.reach(excluded, timeout, member_.hooks().check_interrupt);
}

// A death during the rendezvous fails it on some survivors, and lets others finish. If the former
// threw, the survivors would hold different groups, and could never shrink again. So all get the
// new group, and on all its calls fail.
Group Membership::shrink(std::span<const int> survivors, const GroupOptions& options) {
  Offshoot next = plan_subgroup(survivors, options, mix(~lineage_, "survivors"));
  Membership& joiner = next.member->membership;
  joiner.lineage_ = next.key | 1;
  try {
    joiner.meet([&next](Rendezvous& meeting) { meeting.join_once(next.known); });
  } catch (const Error&) {
    const Engine::Guard guard(member_.engine());
    for (int rank = 0; rank < std::ssize(survivors); ++rank) {
      joiner.state_.roster.table->set(rank, next.known[static_cast<std::size_t>(rank)]);
    }
    joiner.lay_out();
  }
  return Member::group_of(std::move(next.member));
}

std::vector<int> detail::agree_on_survivors(const Group& group, std::span<const int> excluded,
                                            std::chrono::milliseconds timeout) {
  return Member::of(group).membership.agree_on_survivors(excluded, bounded(timeout));
}

Group detail::shrink(const Group& group, std::span<const int> survivors,
                     const GroupOptions& options) {
  return Member::of(group).membership.shrink(survivors, options);
}

void detail::retire(const Group& group) { Member::of(group).membership.retire(); }

std::vector<std::uint64_t> detail::processes_of(const Group& group) {
  std::vector<std::uint64_t> ids;
  for (const MemberInfo& one : Member::of(group).state.roster.members())
    ids.push_back(one.process.id);
  return ids;
}

bool detail::has_calls_to_finish(const Group& group) {
  return !Member::of(group).membership.falls_idle(Clock::now());
}

std::uint64_t detail::note_change_of_members() { return Attachment::note_change_of_members(); }

bool detail::is_in_callback_from_before(std::uint64_t change) {
  return Attachment::last_change_seen() < change;
}

}  // namespace sennit
