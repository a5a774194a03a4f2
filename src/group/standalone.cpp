// Groups that bring their own store: made from an address, or from a launcher's variables.
#include <variant>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "sennit/group.hpp"
#include "store/client.hpp"
#include "store/file_store.hpp"
#include "store/launcher.hpp"
#include "store/server.hpp"

namespace sennit {
namespace {

store::Meeting meeting_for(const store::Launch& launch, const GroupOptions& options) {
  const Settings settings = Settings::from(process_environment());
  store::Meeting meeting{.name = concat(launch.job, '\0', options.name),
                         .ranks = launch.size,
                         .secret = settings.store_secret,
                         .timeout = bounded(options.timeout),
                         .log = settings.log};
  if (options.hooks.check_interrupt != nullptr)
    meeting.check_interrupt = options.hooks.check_interrupt;
  // One voice is enough to say that rank 0 is missing, and rank 0 reports any other.
  if (launch.rank == 1) meeting.warn_after = settings.warn_after;
  return meeting;
}

Group meet(const store::Launch& launch, const GroupOptions& options) {
  if (launch.rank < 0 || launch.rank >= launch.size) {
    refuse("there is no rank ", launch.rank, " in a group of size ", launch.size);
  }
  if (options.timeout <= 0s) refuse("a group's timeout must be positive");
  const store::Meeting meeting = meeting_for(launch, options);
  if (const auto* place = std::get_if<store::FilePlace>(&launch.place)) {
    store::FileStore files(place->directory, meeting);
    return {files, launch.rank, launch.size, options};
  }
  if (launch.rank == 0) {
    // When rank 0 has joined, every rank has finished with the store.
    store::Server server(launch.place, meeting);
    return {server, launch.rank, launch.size, options};
  }
  store::Client client(launch.place, meeting);
  Group group(client, launch.rank, launch.size, options);
  client.adjourn();
  return group;
}

}  // namespace

Group Group::from_environment(const GroupOptions& options) {
  return meet(store::detect_launch(process_environment()), options);
}

Group Group::from_address(std::string_view address, int rank, int size,
                          const GroupOptions& options) {
  return meet({.rank = rank, .size = size, .place = store::parse_address(address), .job = {}},
              options);
}

}  // namespace sennit
