// Making and ending groups, for C.
#include "capi/boundary.hpp"

namespace sennit::capi {
namespace {

template <class T>
std::span<const T> list_of(const T* first, std::size_t count, const char* what) {
  return {count > 0 ? &required(first, what) : nullptr, count};
}

GroupOptions group_options_from(const sennit_group_options* given) {
  const auto chosen = read(given, SENNIT_GROUP_OPTIONS_INIT, "sennit_group_options");
  if (chosen.cuda_wait < 0 || chosen.cuda_wait > SENNIT_CUDA_WAIT_STREAM) {
    refuse("cuda_wait is ", chosen.cuda_wait, ", which is no SENNIT_CUDA_WAIT_ constant");
  }
  const auto ranks = list_of(chosen.global_ranks, chosen.global_rank_count, "global_ranks");
  GroupOptions options{.global_ranks = {ranks.begin(), ranks.end()},
                       .cuda_wait = static_cast<CudaWait>(chosen.cuda_wait),
                       .or_alone = chosen.or_alone != 0};
  if (chosen.name != nullptr) options.name = chosen.name;
  if (chosen.timeout_ms != 0) options.timeout = timeout_from(chosen.timeout_ms);
  return options;
}

template <class Join>
sennit_status make_group(const sennit_group_options* options, sennit_group** group,
                         const Join& join) {
  return guarded([&] {
    required(group, "the place for the group") = nullptr;
    *group = new sennit_group{join(group_options_from(options))};
  });
}

class CallersStore final : public Store {
 public:
  explicit CallersStore(const sennit_store& store)
      : store_(read(&store, SENNIT_STORE_INIT, "sennit_store")) {
    if (store_.set == nullptr || store_.get == nullptr) refuse("a store needs both set and get");
  }

  void set(const std::string& key, const std::string& value) override {
    check("set", store_.set(store_.context, key.c_str(), value.data(), value.size()));
  }

  std::optional<std::string> get(const std::string& key,
                                 std::chrono::milliseconds patience) override {
    const void* value = nullptr;
    std::size_t length = 0;
    check("get", store_.get(store_.context, key.c_str(), patience.count(), &value, &length));
    if (value == nullptr) return std::nullopt;
    return std::string(static_cast<const char*>(value), length);
  }

 private:
  static void check(const char* function, int result) {
    if (result == 0) return;
    throw Error(Cause::system, concat("the store's ", function, " returned ", result));
  }

  sennit_store store_;
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

sennit_status sennit_group_from_environment(sennit_group** group) {
  return sennit_group_from_environment_with(nullptr, group);
}

sennit_status sennit_group_from_environment_with(const sennit_group_options* options,
                                                 sennit_group** group) {
  return make_group(options, group, Group::from_environment);
}

sennit_status sennit_group_from_address(const char* address, int rank, int size,
                                        const sennit_group_options* options, sennit_group** group) {
  return make_group(options, group, [&](const GroupOptions& chosen) {
    return Group::from_address(&required(address, "the address"), rank, size, chosen);
  });
}

sennit_status sennit_group_from_store(const sennit_store* store, int rank, int size,
                                      const sennit_group_options* options, sennit_group** group) {
  return make_group(options, group, [&](const GroupOptions& chosen) {
    CallersStore adapted(required(store, "the store"));
    return Group(adapted, rank, size, chosen);
  });
}

sennit_status sennit_own_handle(const char** handle) {
  thread_local std::string text;
  return guarded([&] {
    required(handle, "the place for the handle") = nullptr;
    text = Group::own_handle();
    *handle = text.c_str();
  });
}

sennit_status sennit_group_from_handles(const char* const* handles, size_t count, int64_t epoch,
                                        const sennit_group_options* options, sennit_group** group) {
  return make_group(options, group, [&](const GroupOptions& chosen) {
    std::vector<std::string> texts;
    for (const char* handle : list_of(handles, count, "the list of handles")) {
      texts.emplace_back(&required(handle, "a handle"));
    }
    return Group::from_handles(texts, epoch, chosen);
  });
}

sennit_status sennit_subgroup(sennit_group* parent, const int* ranks, size_t count,
                              const sennit_group_options* options, sennit_group** group) {
  return make_group(options, group, [&](GroupOptions chosen) {
    if (chosen.name == GroupOptions().name) chosen.name = "subgroup";
    return required(parent, "the group")
        .group.subgroup(list_of(ranks, count, "the list of ranks"), chosen);
  });
}

int sennit_rank(const sennit_group* group) { return group != nullptr ? group->group.rank() : -1; }
int sennit_size(const sennit_group* group) { return group != nullptr ? group->group.size() : 0; }

sennit_status sennit_group_set_timeout(sennit_group* group, int64_t timeout_ms) {
  return guarded([&] { required(group, "the group").group.set_timeout(timeout_from(timeout_ms)); });
}

sennit_status sennit_group_error(const sennit_group* group) {
  return guarded([&] {
    if (const auto error = required(group, "the group").group.error())
      std::rethrow_exception(error);
  });
}

void sennit_group_abort(sennit_group* group) {
  if (group != nullptr) group->group.abort();
}

void sennit_group_close(sennit_group* group) { delete group; }

}  // extern "C"
#pragma GCC visibility pop
}  // namespace sennit::capi
