#include "net/openssl.hpp"

#include <dlfcn.h>

#include "base/descriptor.hpp"

namespace sennit::openssl {
namespace {

[[noreturn]] void throw_unusable(std::string_view why) {
  throw Error(Cause::system,
              concat("SENNIT_SECRET is set, which needs OpenSSL 3 or later: ", why,
                     ". Install the system's libssl, or name its folder in LD_LIBRARY_PATH."));
}

Library load() {
  const Descriptor::OpenGuard guard;
  void* handle = dlopen("libssl.so.4", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) handle = dlopen("libssl.so.3", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw_unusable(printable(dlerror()));  // NOLINT(concurrency-mt-unsafe)
  Library loaded;
  // The handle finds libcrypto's functions too.
#define SENNIT_LOAD(Result, name, ...)                                         \
  loaded.name = reinterpret_cast<decltype(loaded.name)>(dlsym(handle, #name)); \
  if (loaded.name == nullptr) throw_unusable("libssl has no " #name);
  SENNIT_OPENSSL_FUNCTIONS(SENNIT_LOAD)
#undef SENNIT_LOAD
  // OpenSSL would otherwise free its state at exit, while Sennit's threads still use it.
  if (loaded.OPENSSL_init_ssl(kInitNoAtExit, nullptr) != 1) throw_unusable("it does not start");
  return loaded;
}

}  // namespace

const Library& library() {
  static const Library loaded = load();
  return loaded;
}

}  // namespace sennit::openssl
