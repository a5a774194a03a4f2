// Waiting for asynchronous calls, for C.
#include "capi/boundary.hpp"
#include "sennit/detail.hpp"

namespace sennit::capi {
#pragma GCC visibility push(default)
extern "C" {

int sennit_work_done(const sennit_work* work) {
  return work == nullptr || work->work.done() ? 1 : 0;
}
int sennit_work_source(const sennit_work* work) {
  return work != nullptr ? work->work.source() : -1;
}
int64_t sennit_work_tag(const sennit_work* work) { return work != nullptr ? work->work.tag() : 0; }

sennit_status sennit_work_error(const sennit_work* work) {
  return guarded([&] {
    if (const auto error = required(work, "the work").work.error()) std::rethrow_exception(error);
  });
}

sennit_status sennit_work_wait(sennit_work* work) {
  return sennit_work_wait_for(work, SENNIT_FOREVER);
}

sennit_status sennit_work_wait_for(sennit_work* work, int64_t timeout_ms) {
  return guarded([&] { required(work, "the work").work.wait(timeout_from(timeout_ms)); });
}

sennit_status sennit_wait_any(sennit_work* const* works, size_t count, int64_t timeout_ms,
                              size_t* index) {
  return guarded([&] {
    required(index, "the place for the index");
    if (count > 0) required(works, "the list of works");
    std::vector<const Work*> given;
    std::vector<std::size_t> places;
    for (std::size_t place = 0; place < count; ++place) {
      if (works[place] == nullptr) continue;
      given.push_back(&works[place]->work);
      places.push_back(place);
    }
    *index = places[detail::wait_any(given, timeout_from(timeout_ms))];
  });
}

sennit_status sennit_work_then(sennit_work* work,
                               void (*callback)(void* context, sennit_status status),
                               void* context) {
  return guarded([&] {
    required(callback, "the callback");
    required(work, "the work").work.then([=](const std::exception_ptr& error) {
      callback(context, report(error));
    });
  });
}

void sennit_work_free(sennit_work* work) { delete work; }

}  // extern "C"
#pragma GCC visibility pop
}  // namespace sennit::capi
