#include "links/verbs/verbs.hpp"

#include <dlfcn.h>

#include "base/descriptor.hpp"

namespace sennit::verbs {
namespace {

[[noreturn]] void throw_without_verbs(std::string_view why) {
  throw Error(Cause::system, concat(why, ". Install the system's rdma-core."));
}

// Older releases hide registered pages if any library has asked for that, whether or not the kernel
// needs it. Hiding a page that is not mapped then fails, and otherwise does nothing.
bool hides_from_children(void* handle) {
  const auto hide =
      reinterpret_cast<int (*)(void*, std::size_t)>(dlsym(handle, "ibv_dontfork_range"));
  return hide == nullptr || hide(nullptr, 1) != 0;
}

Library load_verbs() {
  const Descriptor::OpenGuard guard;
  void* handle = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw_without_verbs(printable(dlerror()));  // NOLINT(*-mt-unsafe)
  Library loaded;
#define SENNIT_LOAD(Result, name, ...)                                         \
  loaded.name = reinterpret_cast<decltype(loaded.name)>(dlsym(handle, #name)); \
  if (loaded.name == nullptr) throw_without_verbs("libibverbs has no " #name);
  SENNIT_VERBS_FUNCTIONS(SENNIT_LOAD)
#undef SENNIT_LOAD
  // Before Linux 5.12, a fork could leave the adapter with the child's copy of a page.
  const auto fork_status = reinterpret_cast<int (*)()>(dlsym(handle, "ibv_is_fork_initialized"));
  const bool copies_on_fork = fork_status != nullptr && fork_status() == kForkUnneeded;
  loaded.may_register_any = copies_on_fork && !hides_from_children(handle);
  if (!copies_on_fork && loaded.ibv_fork_init() != 0) {
    throw Error(Cause::system,
                "another library uses libibverbs in a way that makes a fork unsafe on this kernel. "
                "Set RDMAV_FORK_SAFE=1.");
  }
  return loaded;
}

}  // namespace

const Library& library() {
  static const Library loaded = load_verbs();
  return loaded;
}

}  // namespace sennit::verbs
