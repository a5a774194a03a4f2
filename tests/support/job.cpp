#include "support/job.hpp"

#include <thread>

#include "group/member.hpp"

namespace sennit::test {

void MemoryStore::set(const std::string& key, const std::string& value) {
  ++requests;
  const std::scoped_lock lock(mutex_);
  values_[key] = value;
  changed_.notify_all();
}

std::optional<std::string> MemoryStore::get(const std::string& key,
                                            std::chrono::milliseconds patience) {
  ++requests;
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, patience, [&] { return values_.contains(key); })) return {};
  return values_[key];
}

Placement placed(int ranks, int hosts) {
  Placement placement;
  for (int rank = 0; rank < ranks; ++rank) placement.push_back(rank * hosts / ranks);
  return placement;
}

Group Job::join(Store& store, int rank) const {
  Environment own = environment;
  own.try_emplace("SENNIT_INTERFACES", "lo");
  own.try_emplace("NCCL_IB_DISABLE", "1");
  own.try_emplace("SENNIT_HOST", concat("h", placement[static_cast<std::size_t>(rank)]));
  return Membership::join(store, rank, static_cast<int>(placement.size()), options,
                          Settings::from(own));
}

std::vector<std::optional<Error>> Job::try_run(const std::function<void(Group&)>& body) const {
  MemoryStore store;
  std::vector<std::optional<Error>> errors(placement.size());
  std::vector<std::jthread> threads;
  threads.reserve(placement.size());
  for (std::size_t rank = 0; rank < placement.size(); ++rank) {
    threads.emplace_back([&, rank] {
      errors[rank] = error_of([&] {
        Group group = join(store, static_cast<int>(rank));
        body(group);
      });
    });
  }
  threads.clear();
  return errors;
}

void Job::run(const std::function<void(Group&)>& body) const {
  for (const std::optional<Error>& error : try_run(body)) {
    if (error) throw Error(*error);
  }
}

std::uint64_t calls_started(const Group& group) {
  const Member& member = Member::of(group);
  const Engine::Guard guard(member.engine());
  return member.state.journals[0].started() + member.state.journals[1].started();
}

std::optional<Error> error_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

}  // namespace sennit::test
