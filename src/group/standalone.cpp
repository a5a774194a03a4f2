// Groups that bring their own store: made from an address, or from a launcher's variables.
#include <unistd.h>

#include <variant>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/settings.hpp"
#include "group/member.hpp"
#include "group/registry.hpp"
#include "store/client.hpp"
#include "store/file_store.hpp"
#include "store/launcher.hpp"
#include "store/server.hpp"

namespace sennit {
namespace {

// Wraps what the interrupt hook threw. It is no std::exception, so that code which catches a
// store's errors does not mistake it for one.
struct Interruption {
  std::exception_ptr thrown;
};

store::StoreOptions store_options_for(const store::Launch& launch, const GroupOptions& options,
                                      const Settings& settings) {
  store::StoreOptions store_options{.name = concat(launch.job, '\0', options.name),
                                    .ranks = launch.size,
                                    .secret = settings.store_secret,
                                    .tls = TlsContext::for_secret(settings.secret),
                                    .timeout = bounded(options.timeout),
                                    .log = settings.log};
  if (options.hooks.check_interrupt != nullptr) {
    store_options.check_interrupt = [check = options.hooks.check_interrupt] {
      try {
        check();
      } catch (const std::exception&) {
        throw Interruption{std::current_exception()};  // NOLINT(*-exception-baseclass)
      }
    };
  }
  // Only rank 1 warns that rank 0's store is missing. Rank 0 reports any other missing rank.
  if (launch.rank == 1) store_options.warn_after = settings.warn_after;
  return store_options;
}

// Where Unix sockets are forbidden, the ranks of one host meet on its loopback interface.
store::StoreAddress usable_address(const store::StoreAddress& address,
                                   const store::StoreOptions& store_options) try {
  if (std::holds_alternative<store::LocalAddress>(address)) check_unix_sockets();
  return address;
} catch (const Error& error) {
  constexpr std::uint16_t kFirstPort = 20000;  // these lie below the ports that Linux hands out
  constexpr std::uint16_t kPortChoices = 10000;
  store_options.log.info("meeting over TCP: ", message_of(error));
  const auto port =
      static_cast<std::uint16_t>(kFirstPort + mix(0, store_options.name) % kPortChoices);
  return store::TcpAddress{.host = "127.0.0.1", .first_port = port, .ports = 8};
}

// Every rank stays connected to the store until it has joined. A store that could not accept them
// all would make those that are left out look absent.
void check_descriptors_for_store(int size, const Settings& settings) {
  constexpr std::size_t kAlwaysOpen = 10;  // standard streams, pollers and listeners
  constexpr std::size_t kSpare = 32;
  const auto ranks = static_cast<std::size_t>(size);
  const std::size_t neighbours = 2 * static_cast<std::size_t>(std::bit_width(ranks - 1));
  const std::size_t least = ranks + neighbours + kAlwaysOpen;
  const std::size_t limit = descriptor_limit();
  if (size <= 2 || limit >= least + kSpare) return;
  const std::string text = concat("rank 0 needs a descriptor for each of the ", size,
                                  " ranks while they join, and its hard limit is ", limit,
                                  ". Raise `ulimit -Hn` to at least ", least + kSpare, '.');
  if (limit < least) throw Error(Cause::system, text);
  settings.log.warn(text);
}

Group meet(const store::Launch& launch, const GroupOptions& options, const Settings& settings) try {
  check_membership(launch.rank, launch.size, options);
  // Every rank checks its interfaces first. If only rank 0 refused the setting, the others would be
  // left waiting for its store.
  if (settings.allow_tcp && settings.interfaces_are_strict())
    select_addresses(host_addresses(), settings);
  const store::StoreOptions store_options = store_options_for(launch, options, settings);
  const auto join_through = [&](Store& store) {
    return Membership::join(store, launch.rank, launch.size, options, settings);
  };
  if (const auto* folder = std::get_if<store::FileAddress>(&launch.address)) {
    store::FileStore files(folder->directory, store_options);
    return join_through(files);
  }
  const store::StoreAddress address = usable_address(launch.address, store_options);
  if (launch.rank == 0) {
    check_descriptors_for_store(launch.size, settings);
    // When rank 0 has joined, every rank has finished with the store.
    store::Server server(address, store_options);
    try {
      return join_through(server);
    } catch (const Error& error) {
      if (error.cause() != Cause::late) throw;
      throw Error(error.cause(), message_of(error) + server.describe_refusal(), error.ranks());
    }
  }
  store::Client client(address, store_options);
  Group group = join_through(client);
  client.stop_accepting();
  return group;
} catch (const Interruption& interruption) {
  std::rethrow_exception(interruption.thrown);
} catch (const Error& error) {
  if (error.cause() != Cause::system || !error.ranks().empty()) throw;
  const auto rank = static_cast<std::size_t>(launch.rank);
  throw cannot_join(options.global_ranks.empty() ? launch.rank : options.global_ranks[rank],
                    concat("pid ", getpid()), options.name, message_of(error));
}

}  // namespace

Group Group::from_environment(const GroupOptions& options) {
  const Environment environment = process_environment();
  store::Launch launch = store::detect_launch(environment, options.or_alone);
  // If the user has set a range of ports, a firewall probably blocks all others, so the store uses
  // the top of that range.
  const Settings settings = Settings::from(environment);
  auto* address = std::get_if<store::TcpAddress>(&launch.address);
  if (address != nullptr && settings.last_port > settings.first_port) {
    address->ports = static_cast<std::uint16_t>(
        std::min<int>(address->ports, settings.last_port - settings.first_port + 1));
    address->first_port = static_cast<std::uint16_t>(settings.last_port - address->ports + 1);
  }
  return meet(launch, options, settings);
}

Group Group::from_address(std::string_view address, int rank, int size,
                          const GroupOptions& options) {
  return meet({.rank = rank, .size = size, .address = store::parse_address(address), .job = {}},
              options, Settings::from(process_environment()));
}

}  // namespace sennit
