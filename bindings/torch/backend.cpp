#include "backend.hpp"

#include <ATen/record_function.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "checks.hpp"
#include "interpreter.hpp"
#include "store.hpp"

namespace sennit::adapter {
namespace {

// torch.distributed's SHRINK_ABORT.
constexpr int kShrinkAbort = 1;

GroupOptions group_options(const Identity& identity, std::size_t size) {
  // Spelled out for the world too, or one that was shrunk would keep its members' old numbers.
  std::vector<int> global_ranks = identity.global_ranks;
  if (global_ranks.empty()) {
    global_ranks.resize(size);
    std::iota(global_ranks.begin(), global_ranks.end(), 0);
  }
  return {.name = identity.name,
          .timeout = identity.timeout,
          .global_ranks = std::move(global_ranks),
          .hooks = python_hooks()};
}

}  // namespace

c10::intrusive_ptr<Backend> Backend::join(c10d::Store& store, int rank, int size,
                                          Identity identity) {
  const WithoutGil released;
  return with_python_errors([&] {
    TorchStore meeting_place(store);
    Group group(meeting_place, rank, size, group_options(identity, size));
    return c10::make_intrusive<Backend>(std::move(group), std::move(identity));
  });
}

Backend::Backend(Group group, Identity identity)
    : c10d::Backend(group.rank(), group.size()),
      group_(std::make_shared<Group>(std::move(group))),
      identity_(std::move(identity)),
      timeout_(identity_.timeout) {}

Backend::~Backend() { shutdown(); }

void Backend::shutdown() {
  const WithoutGil released;
  group_->close();
}

void Backend::abort() {
  const WithoutGil released;
  group_->abort();
}

// A new object each time, because ProcessGroup::splitGroup writes to it.
Backend::OptionsPtr Backend::getBackendOptions() {
  auto options = c10::make_intrusive<Options>(kBackendName, timeout_.load());
  options->group_name = getGroupUid();
  options->group_desc = getGroupDesc();
  options->global_ranks_in_group.assign(identity_.global_ranks.begin(),
                                        identity_.global_ranks.end());
  return options;
}

void Backend::setTimeout(std::chrono::milliseconds timeout) {
  with_python_errors([&] { group_->set_timeout(timeout); });
  timeout_ = timeout;
}

Backend::BackendPtr Backend::subgroup(const std::vector<int>& ranks, Identity identity) {
  const WithoutGil released;
  return with_python_errors([&] {
    Group group = group_->subgroup(ranks, group_options(identity, ranks.size()));
    return c10::make_intrusive<Backend>(std::move(group), std::move(identity));
  });
}

Backend::BackendPtr Backend::split(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                   const std::vector<int>& ranks, const OptionsPtr& options) {
  const Checks check("split_group", size_);
  for (const int rank : ranks) check.rank(rank, "an entry of split_ranks");
  if (std::ranges::count(ranks, rank_) == 0) return {};
  return subgroup(ranks, {.name = options->group_name,
                          .global_ranks = identity_.global_ranks_of(ranks),
                          .timeout = options->timeout,
                          .label = identity_.label});
}

Backend::BackendPtr Backend::shrink(const std::vector<std::int64_t>& excluded, int flags,
                                    const OptionsPtr& options) {
  std::vector<int> survivors;
  for (int rank = 0; rank < size_; ++rank) {
    if (std::ranges::count(excluded, rank) == 0) survivors.push_back(rank);
  }
  if ((flags & kShrinkAbort) != 0) abort();
  Identity identity = identity_;
  identity.timeout = options ? options->timeout : timeout_.load();
  // torch numbers a shrunk world afresh, while the members of any other group keep their numbers.
  if (!identity.global_ranks.empty()) identity.global_ranks = identity_.global_ranks_of(survivors);
  return subgroup(survivors, std::move(identity));
}

c10::intrusive_ptr<CallWork> Backend::make_work(const Call& call) {
  const std::string event = at::hasCallbacks() ? identity_.label + ':' + call.event : "";
  return c10::make_intrusive<CallWork>(rank_, call.type, event.empty() ? nullptr : event.c_str(),
                                       call.inputs, call.outputs);
}

// Calls start when they are issued, and none blocks another, so a batch only collects handles.
void Backend::startCoalescing() { batching_ = true; }

WorkPtr Backend::hand_out(WorkPtr work) {
  if (batching_) {
    const std::scoped_lock lock(batch_mutex_);
    batch_.push_back(work);
  }
  return work;
}

WorkPtr Backend::endCoalescing() {
  batching_ = false;
  const std::scoped_lock lock(batch_mutex_);
  return c10::make_intrusive<BatchWork>(rank_, std::exchange(batch_, {}));
}

}  // namespace sennit::adapter
