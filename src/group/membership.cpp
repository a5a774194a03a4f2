// How a member joins its group. regrouping.cpp and closing.cpp have the rest of Membership.
#include "group/membership.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/limits.hpp"
#include "group/cuda_calls.hpp"
#include "group/member.hpp"
#include "group/registry.hpp"
#include "runtime/thread.hpp"
#include "sennit/detail.hpp"

namespace sennit {
namespace {

// Numbers the hosts in order of first appearance.
std::vector<int> hosts_of(const Roster& roster) {
  std::map<std::uint64_t, int> numbers;
  std::vector<int> hosts;
  hosts.reserve(roster.members().size());
  for (const MemberInfo& member : roster.members()) {
    const auto next = static_cast<int>(numbers.size());
    hosts.push_back(numbers.try_emplace(member.process.shm_domain, next).first->second);
  }
  return hosts;
}

// Returns a warning if this is the lowest of the ranks whose hard limit on descriptors does not
// allow a link to every other rank.
std::optional<std::string> describe_low_limits(const Roster& roster,
                                               const std::vector<int>& hosts) {
  constexpr std::size_t kOtherDescriptors = 32;  // listeners, pollers, handshakes, standard streams
  constexpr std::size_t kMoreForSharedMemory = 2;  // the peer's arena and doorbell
  std::vector<std::size_t> on_host(hosts.size());
  for (const int host : hosts) ++on_host[std::size_t(host)];
  const std::size_t common = kOtherDescriptors + roster.neighbours_of(0).size() + hosts.size() - 1;
  std::vector<int> low;
  std::size_t most_needed = 0;
  for (int rank = 0; rank < roster.size(); ++rank) {
    const std::size_t local_peers = on_host[std::size_t(hosts[std::size_t(rank)])] - 1;
    const std::size_t needed = common + (kMoreForSharedMemory * local_peers);
    if (roster[rank].descriptor_limit >= needed) continue;
    low.push_back(rank);
    // While links are made, both ends may dial at once.
    most_needed = std::max(most_needed, needed + hosts.size());
  }
  if (low.empty() || low.front() != roster.rank) return std::nullopt;
  const MemberInfo& own = roster[roster.rank];
  return concat(
      "the hard limit on descriptors is too low for group ", in_quotes(roster.name), " of ",
      roster.size(), " on ", rank_list(roster.global(low)), ": it is ", own.descriptor_limit, " (",
      own.process.host_and_pid(),
      ")\nA call that needs a link to every rank, such as a long all_to_all, may fail. Raise "
      "`ulimit -Hn` to at least ",
      most_needed, ", plus what the program itself opens.");
}

// Says which kind of link serves each peer, and why a faster kind does not.
std::string describe_links(const Roster& roster, const Connector& connector,
                           const Settings& settings) {
  const ProcessInfo& self = roster[roster.rank].process;
  std::map<std::string, std::vector<int>> ways;
  for (int rank = 0; rank < roster.size(); ++rank) {
    const ProcessInfo& peer = roster[rank].process;
    if (rank == roster.rank) continue;
    const char* way =
        peer.shm_domain == self.shm_domain ? "shared memory"
        : peer.network != self.network     ? "TCP, since another host or network namespace"
        : !settings.allow_shm              ? "TCP, since SENNIT_LINKS rules out shared memory"
        : peer.host != self.host ? "TCP, since SENNIT_HOST or NCCL_HOSTID differs"
                                 : "TCP, since another user, or one that cannot share memory";
    ways[way].push_back(roster.global(rank));
  }
  std::set<std::string> interfaces;
  for (const MemberInfo& member : roster.members()) {
    const ControlConnection* control = connector.control(member.process.id);
    if (control == nullptr || !control->path().is_tcp()) continue;
    const Ip own = control->path().own;
    const auto address = std::ranges::find(self.addresses, own, &Address::ip);
    interfaces.insert(address == self.addresses.end()
                          ? own.text()
                          : concat(printable(address->interface), " (", own.text(), ')'));
  }
  std::string text = concat("rank ", roster.global(roster.rank), " (", self.host_and_pid(),
                            ") joined group ", in_quotes(roster.name), " of ", roster.size());
  for (const auto& [way, ranks] : ways) text += concat("\n  ", rank_list(ranks), ": ", way);
  if (interfaces.empty()) return text;
  return concat(text, "\n  TCP goes through ",
                join(std::vector(interfaces.begin(), interfaces.end()), ", "),
                settings.secret.empty() ? "" : ", encrypted");
}

}  // namespace

Membership::Membership(Member& member) : member_(member), state_(member.state) {}

Group Membership::join(Store& store, int rank, int size, const GroupOptions& options,
                       const Settings& settings, bool advises_nccl) {
  std::shared_ptr<Member> member = register_member(rank, size, options, settings);
  member->membership.meet([&store](Rendezvous& meeting) { meeting.join(store); });
  if (advises_nccl) advise_nccl(*member);
  return Member::group_of(std::move(member));
}

void Membership::meet(const std::function<void(Rendezvous&)>& how) {
  const Cores cores = Cores::of_this_process();
  Process& process = member_.process();
  Roster& roster = state_.roster;
  const Engine::Guard guard(process.engine);
  roster.table->set(roster.rank,
                    {process.connector().self(), random_word(), state_.channels.group_handle(),
                     cores, descriptor_limit(), process.settings.checks_nan});
  Rendezvous meeting(process.dispatcher(), roster, member_.hooks().check_interrupt);
  process.watch().joining(process.watch().add(state_), meeting, member_.timeout());
  meeting_ = &meeting;
  const auto give_up = [&](const Error& error) {
    meeting.abandon(error);
    member_.fail(Failure::of(meeting.error().value_or(error)));
    if (state_.failure) process.watch().note_error_raised(*state_.failure);
    leave();
  };
  try {
    how(meeting);
    meeting_ = nullptr;
    complete_join();
  } catch (const Error& error) {
    meeting_ = nullptr;
    give_up(error);
    throw;
  } catch (const std::exception& error) {
    meeting_ = nullptr;
    const std::string what =
        concat("failed to join group ", in_quotes(roster.name), ": ", error.what());
    give_up(state_.blame_self(Cause::system, what).error());
    throw;
  } catch (...) {
    meeting_ = nullptr;
    give_up(meeting.interruption());
    throw;
  }
}

void Membership::lay_out() {
  const Roster& roster = state_.roster;
  member_.layout =
      std::make_unique<Layout>(std::make_shared<Hierarchy>(hosts_of(roster)), roster.rank);
}

void Membership::complete_join() {
  Process& process = member_.process();
  const Roster& roster = state_.roster;
  lay_out();
  if (lineage_ == 0) lineage_ = roster.id();
  if (const auto warning = describe_low_limits(roster, hosts_of(roster));
      warning && !std::exchange(process.has_warned_of_descriptors, true)) {
    process.settings.log.warn(*warning);
  }
  std::vector<const Cores*> all;
  all.reserve(roster.members().size());
  for (const MemberInfo& member : roster.members()) all.push_back(&member.cores);
  if (is_oversubscribed(roster[roster.rank].cores, all)) process.engine.set_oversubscribed();
  member_.checks_nan_ = std::ranges::any_of(roster.members(), &MemberInfo::checks_nan);
  state_.note_caller(Lane::envelopes);
  process.watch().joined(state_);
  if (const Settings& settings = process.settings; settings.log.shows(LogLevel::info)) {
    settings.log.info(describe_links(roster, process.connector(), settings));
  }
}

bool detail::uses_only_rdma(const Group& group) {
  const Member& member = Member::of(group);
  const Engine::Guard guard(member.engine());
  const GroupState& state = member.state;
  return std::ranges::all_of(state.channels.ranks_in_use(), [&](int rank) {
    const network::Session* session =
        member.process().connector().session({state.roster[rank].process.id, Purpose::data});
    return rank == state.roster.rank ||
           (session != nullptr && session->lead() != nullptr && !session->lead()->is_socket);
  });
}

}  // namespace sennit
