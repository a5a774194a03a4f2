// Each thread's last error.
#include "base/codec.hpp"
#include "capi/boundary.hpp"

namespace sennit::capi {
namespace {

constexpr sennit_status status_of(Cause cause) { return static_cast<int>(cause) + 1; }
static_assert(status_of(Cause::invalid_argument) == SENNIT_INVALID_ARGUMENT &&
              status_of(last_of(Cause{})) == SENNIT_NAN);

// Keeping the exception itself allocates nothing, so that a lack of memory can be reported.
struct LastError {
  std::exception_ptr owner;
  const char* message = "";
  std::span<const int> ranks;
};
thread_local LastError last_error;

}  // namespace

sennit_status report(const std::exception_ptr& error) noexcept try {
  if (!error) return SENNIT_OK;
  std::rethrow_exception(error);
} catch (const Error& caught) {
  last_error = {std::current_exception(), caught.what(), caught.ranks()};
  return status_of(caught.cause());
} catch (const std::exception& caught) {
  last_error = {std::current_exception(), caught.what(), {}};
  return SENNIT_SYSTEM;
} catch (...) {
  last_error = {nullptr, "sennit: a callback threw an unknown exception", {}};
  return SENNIT_SYSTEM;
}

#pragma GCC visibility push(default)
extern "C" {

const char* sennit_last_error() { return last_error.message; }

const int* sennit_last_error_ranks(size_t* count) {
  if (count != nullptr) *count = last_error.ranks.size();
  return last_error.ranks.data();
}

const char* sennit_status_name(sennit_status status) {
  if (status == SENNIT_OK) return "ok";
  if (status < 0 || status > SENNIT_NAN) return "unknown";
  return name(static_cast<Cause>(status - 1)).data();  // NOLINT(*-data-usage): it is a literal
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace sennit::capi
