// The parts of Backend that make a group from another, or change its members.

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <utility>
#include <variant>

#include "backend.hpp"
#include "checks.hpp"
#include "interpreter.hpp"

namespace sennit::adapter {
namespace {

// torch.distributed's SHRINK_ABORT.
constexpr int kShrinkAbort = 1;

// The options of a group of `size` whose members meet with no store.
GroupOptions storeless_options(const Identity& identity, std::ptrdiff_t size) {
  GroupOptions options = group_options(identity);
  // torch's name for a group depends on how many groups a process is in, so members' may differ.
  options.names_may_differ = true;
  // A shrunk world needs explicit global ranks, or its members would keep their old numbers.
  if (options.global_ranks.empty()) options.global_ranks = ranks_up_to(size);
  return options;
}

}  // namespace

c10::intrusive_ptr<Backend> Backend::of(Group group, Identity identity) {
  apply(identity, group);
  const int rank = group.rank();
  const int size = group.size();
  return c10::make_intrusive<Backend>(GroupHandle::of(std::move(group)), rank, size,
                                      std::move(identity));
}

c10::intrusive_ptr<Backend> Backend::without_members(int rank, int size, Identity identity) {
  const Error error(Cause::closed,
                    c10::str("group \"", identity.name,
                             "\" was made with enable_reconfigure, and has no members yet. Call "
                             "reconfigure() first."));
  return c10::make_intrusive<Backend>(GroupHandle::empty(error), rank, size, std::move(identity));
}

c10::intrusive_ptr<Backend> Backend::subgroup(const std::vector<int>& ranks, Identity identity) {
  const GroupOptions options = storeless_options(identity, std::ssize(ranks));
  const WithoutGil released;
  return with_python_errors(
      [&] { return of(group_->get()->subgroup(ranks, options), std::move(identity)); });
}

Backend::BackendPtr Backend::split(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                   const std::vector<int>& ranks, const OptionsPtr& options) {
  const Checks check("split_group", *this);
  for (const int rank : ranks) check.rank(rank, "an entry of split_ranks");
  if (std::ranges::count(ranks, rank_) == 0) return {};
  const auto* own = dynamic_cast<const Options*>(options.get());
  Identity chosen = identity();
  chosen.name = options->group_name;
  chosen.global_ranks = identity().global_ranks_of(ranks);
  chosen.timeout = options->timeout;
  chosen.is_high_priority_stream = own != nullptr && own->is_high_priority_stream;
  BackendPtr part = subgroup(ranks, std::move(chosen));
  if (const auto bound = getBoundDeviceId()) part->eagerConnectSingleDevice(*bound);
  return part;
}

Backend::BackendPtr Backend::shrink(const std::vector<std::int64_t>& excluded, int flags,
                                    const OptionsPtr& options) {
  if ((flags & kShrinkAbort) != 0) abort();
  Identity chosen = identity();
  chosen.timeout = options ? options->timeout : timeout_.load();
  const WithoutGil released;
  return with_python_errors([&] {
    const std::shared_ptr<Group> old = group_->get();
    const GroupHandle::Stoppable stoppable(*group_);
    std::vector<int> survivors = detail::agree_on_survivors(
        *old, std::vector<int>(excluded.begin(), excluded.end()), chosen.timeout);
    // torch numbers a shrunk world afresh, while the members of any other group keep their numbers.
    if (!chosen.global_ranks.empty()) chosen.global_ranks = identity().global_ranks_of(survivors);
    Group group = detail::shrink(*old, survivors, storeless_options(chosen, std::ssize(survivors)));
    // Otherwise torch's destruction of the old group would wait for ranks that no longer answer.
    if (old->error() || !detail::has_calls_to_finish(*old)) detail::retire(*old);
    c10::intrusive_ptr<Backend> shrunk = of(std::move(group), std::move(chosen));
    shrunk->ranks_before_ = std::move(survivors);
    shrunk->last_change_ = detail::note_change_of_members();
    return shrunk;
  });
}

Backend::BackendPtr Backend::merge(const c10::intrusive_ptr<c10d::Store>& store,
                                   const OptionsPtr& options, const int& rank, const int& size) {
  return join(store, rank, size,
              {.name = options->group_name,
               .timeout = options->timeout,
               .label = identity().label,
               .replaces = identity().replaces,
               .replaces_nccl = identity().replaces_nccl},
              /*is_lazy=*/false);
}

// Such a call may have been prepared for other ranks, and on another member it is over already.
void Backend::refuse_if_outdated(std::uint64_t change_seen) const {
  const bool overlaps = change_seen == kChanging || change_seen != last_change_;
  if (!overlaps && !detail::is_in_callback_from_before(change_seen)) return;
  with_python_errors([&] {
    throw Error(Cause::closed,
                c10::str("the members of group \"", identity().name, "\" have changed since this ",
                         overlaps ? "call began" : "callback was attached"));
  });
}

std::vector<std::uint64_t> Backend::processes() const {
  const std::shared_ptr<Group> group = group_->if_joined();
  return group ? detail::processes_of(*group) : std::vector<std::uint64_t>();
}

detail::Endpoint& Backend::endpoint() const {
  std::call_once(endpoint_made_, [this] {
    const std::shared_ptr<Group> group = group_->if_joined();
    group ? endpoint_.emplace(*group) : endpoint_.emplace(identity().name, rank_);
  });
  return *endpoint_;  // NOLINT(*-unchecked-optional-access): it has just been made
}

#ifdef C10D_BACKEND_HAS_RECONFIGURE

c10d::ReconfigureHandle Backend::get_reconfigure_handle() const {
  const WithoutGil released;
  return with_python_errors([this] { return endpoint().handle(); });
}

// As with Gloo, the change is complete when this returns, so the Work has nothing to wait for.
WorkPtr Backend::reconfigure(const c10d::ReconfigureOptions& options) {
  const std::unique_lock lock(reconfiguring_, std::try_to_lock);
  if (!lock) Checks("reconfigure", *this).refuse("another thread is reconfiguring the group");
  std::vector<std::string> handles = std::visit(
      [](const auto& given) { return std::vector<std::string>(given.begin(), given.end()); },
      options.handles);
  if (!std::holds_alternative<std::vector<std::string>>(options.handles))
    std::ranges::sort(handles);
  GroupOptions chosen = storeless_options(reconfigured_identity_, std::ssize(handles));
  chosen.timeout = options.timeout.value_or(timeout_);
  const WithoutGil released;
  const DeferredHandlers deferred;  // a handler's call would wait for this one
  const auto end_change = c10::make_scope_exit([this] {
    if (last_change_ == kChanging) last_change_ = detail::note_change_of_members();
  });
  with_python_errors([&] {
    group_->replace([&](const std::function<void()>& leave) {
      Group group = endpoint().join(handles, options.uuid, chosen, [&] {
        last_change_ = kChanging;
        ++changes_;
        is_shut_down_ = false;
        leave();
      });
      group.set_timeout(timeout_);
      apply(identity(), group);
      rank_ = group.rank();
      size_ = group.size();
      // A newcomer's counts start from zero, and all members' must be equal.
      issued_ = 0;
      monitored_barriers_ = 0;
      return group;
    });
  });
  if (const auto bound = getBoundDeviceId()) eagerConnectSingleDevice(*bound);
  return c10::make_intrusive<BatchWork>(rank_, std::vector<CallWorkPtr>());
}

#endif

}  // namespace sennit::adapter
