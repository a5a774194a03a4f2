// Groups that are made from a list of handles.
#include <map>
#include <mutex>
#include <set>

#include "base/per_process.hpp"
#include "connect/handle.hpp"
#include "group/member.hpp"
#include "group/registry.hpp"
#include "sennit/detail.hpp"

namespace sennit {
namespace {

// No message shows a handle's text, since a damaged one may still hold a token.
std::vector<Handle> parse_handles(std::span<const std::string> texts) {
  std::vector<Handle> handles;
  std::map<ProcessId, std::size_t> places;
  for (const std::string& text : texts) {
    std::optional<Handle> handle = Handle::parse(trimmed(text));
    if (!handle) {
      refuse("handle ", handles.size(), " of the list is not one of Sennit's, or has been cut or ",
             "altered");
    }
    if (const auto [first, is_new] = places.emplace(handle->process.id, handles.size()); !is_new) {
      refuse("handles ", first->second, " and ", handles.size(),
             " of the list both belong to one process (", handle->process.host_and_pid(), ')');
    }
    handles.push_back(std::move(*handle));
  }
  return handles;
}

// The endpoint of Group::own_handle(), which lasts as long as the process.
detail::Endpoint& own_endpoint() {
  struct Own {
    std::mutex mutex;
    std::optional<detail::Endpoint> endpoint;
  };
  auto& own = per_process<Own>();
  const std::scoped_lock lock(own.mutex);
  return own.endpoint ? *own.endpoint : own.endpoint.emplace("", 0);
}

}  // namespace

struct detail::Endpoint::State {
  // A forked child leaves what it has inherited alone.
  static std::shared_ptr<State> make() {
    return {new State, [](State* state) {
              if (!state->process || !state->process->is_inherited()) delete state;
            }};
  }
  void use(std::shared_ptr<Process> chosen) {
    process = std::move(chosen);
    handle = {process->connector().self(), random_word()};
  }
  void check_not_inherited() const {
    if (!process->is_inherited()) return;
    throw Error(Cause::closed, "this handle belongs to the process that forked this one");
  }

  std::shared_ptr<Process> process;
  Handle handle;
  std::mutex mutex;
  std::set<std::uint64_t> used_keys;
};

detail::Endpoint::Endpoint(const std::string& name, int rank) : state_(State::make()) {
  state_->use(register_process(state_, name, rank, Settings::from(process_environment())));
}

detail::Endpoint::Endpoint(const Group& group) : state_(State::make()) {
  Member& member = Member::of(group);
  const Roster& roster = member.state.roster;
  state_->use(register_process(state_, roster.name, roster.rank, member.process().settings,
                               member.membership.process()));
}

std::string detail::Endpoint::handle() const {
  state_->check_not_inherited();
  return state_->handle.text();
}

Group detail::Endpoint::join(std::span<const std::string> handles, std::int64_t epoch,
                             const GroupOptions& options,
                             const std::function<void()>& once_accepted) {
  state_->check_not_inherited();
  const std::vector<Handle> members = parse_handles(handles);
  const auto own = std::ranges::find(members, state_->handle.id, &Handle::id);
  if (own == members.end()) {
    refuse("this process's own handle is not among the ", members.size(), " given for group ",
           in_quotes(options.name));
  }
  const auto rank = static_cast<int>(own - members.begin());
  check_membership(rank, static_cast<int>(members.size()), options);
  const std::uint64_t key =
      mix(options.names_may_differ ? 0 : mix(0, options.name), static_cast<std::uint64_t>(epoch));
  if (const std::scoped_lock lock(state_->mutex); !state_->used_keys.insert(key).second) {
    refuse(options.names_may_differ ? "uuid " : "epoch ", epoch, " was already used for group ",
           in_quotes(options.name), ". Every attempt needs a new one, even after a failure.");
  }
  once_accepted();
  std::vector<MemberInfo> known;
  known.reserve(members.size());
  for (const Handle& member : members) known.push_back({member.process, mix(key, member.id) | 1});
  return Membership::join_once(state_->process, known, rank, options);
}

std::string Group::own_handle() { return own_endpoint().handle(); }

Group Group::from_handles(std::span<const std::string> handles, std::int64_t epoch,
                          const GroupOptions& options) {
  return own_endpoint().join(handles, epoch, options);
}

}  // namespace sennit
