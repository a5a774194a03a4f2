#include "links/verbs/fabric.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace sennit::verbs {
namespace {

constexpr Duration kPortsLife = 1s;
// These pin a quarter of a gigabyte for their rings. Further links use TCP.
constexpr std::size_t kMostQueuePairs = 512;
// Under a lower limit, each connection moves one long frame at a time, so that more of them fit.
constexpr std::size_t kAmpleMemlock = std::size_t{128} << 20;
// An adapter locks its queues too, and a frame may touch one more page than its size needs.
constexpr std::size_t kLockedExtra = 64 << 10;
// The cost of registering depends on the size of the pages, so it is measured again now and then.
constexpr std::uint64_t kPayloadsPerMeasurement = 4096;
constexpr int kMeasurements = 3;

constexpr std::string_view kMemlockAdvice =
    "Raise it with `ulimit -l unlimited`, or for Docker `--ulimit memlock=-1`.";

// A process that may run anywhere is likely to stay where it is.
std::optional<unsigned> likely_node() {
  unsigned node = 0;
  if (const std::optional<unsigned> home = home_node()) return home;
  return syscall(SYS_getcpu, nullptr, &node, nullptr) == 0 ? std::optional(node) : std::nullopt;
}

Duration least_time_of(const auto& work) {
  Duration least = kForever;
  for (int count = 0; count < kMeasurements; ++count) {
    const Instant began = Clock::now();
    work();
    least = std::min(least, Clock::now() - began);
  }
  return least;
}

}  // namespace

std::optional<std::size_t> memlock_limit() {
  const Descriptor::OpenGuard guard;
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> held{};
  syscall(SYS_capget, &header, held.data());
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  // The capability counts only outside a user namespace, where all user ids map to themselves.
  std::uint64_t mapped = UINT32_MAX;
  std::ifstream("/proc/self/uid_map") >> mapped >> mapped >> mapped;
  const bool is_exempt = (held[0].effective & (1U << CAP_IPC_LOCK)) != 0 && mapped == UINT32_MAX;
  return is_exempt || limit.rlim_cur == RLIM_INFINITY ? std::nullopt
                                                      : std::optional(limit.rlim_cur);
}

Adapter::Adapter(const std::string& device) {
  const Library& verbs = library();
  const Descriptor::OpenGuard guard;
  int count = 0;
  const std::unique_ptr<Device*, Destroyer<&Library::ibv_free_device_list>> list(
      verbs.ibv_get_device_list(&count));
  const std::span all(list.get(), list ? static_cast<std::size_t>(count) : 0);
  const auto found = std::ranges::find(all, device, verbs.ibv_get_device_name);
  if (found == all.end()) {
    throw Error(Cause::system, concat("libibverbs does not see ", printable(device),
                                      ". Install its provider (ibverbs-providers), and give a "
                                      "container /dev/infiniband."));
  }
  context_.reset(verbs.ibv_open_device(*found));
  if (context_) domain_.reset(verbs.ibv_alloc_pd(context_.get()));
  if (!domain_) throw_system_error(concat("open ", printable(device), " in /dev/infiniband"));
}

Registration Adapter::try_register(ConstBytes bytes, int access) const {
  void* start = const_cast<std::byte*>(bytes.data());  // NOLINT(*-const-cast): `access` says
  MemoryRegion* region = library().ibv_reg_mr(domain(), start, bytes.size(), access);
  return region != nullptr ? Registration(region, Destroyer<&Library::ibv_dereg_mr>()) : nullptr;
}

Fabric::Fabric(Arena& arena, const Settings& settings)
    : arena_(arena),
      options_(Options::from(settings)),
      node_(likely_node()),
      depth_(limit_.value_or(kAmpleMemlock) >= kAmpleMemlock ? kMostReads : 1) {
  refresh();
  arena.on_trim = [this](const Block& block) {
    for (auto& [device, adapter] : adapters_) adapter->blocks_.erase(&block);
  };
}

Fabric::~Fabric() {
  arena_.on_trim = [](const Block&) {};
}

void Fabric::refresh() {
  if (refreshed_at_ && Clock::now() - *refreshed_at_ < kPortsLife) return;
  refreshed_at_ = Clock::now();
  ports_ = find_ports(options_, node_);
  const auto far = std::ranges::stable_partition(
      ports_, [](const Port& port) { return port.is_usable() && port.is_near; });
  if (const auto near = far.begin() - ports_.begin(); near > 0) {
    std::rotate(ports_.begin(), ports_.begin() + (getpid() % near), far.begin());
  }
}

std::string Fabric::obstacle() const {
  if (ports_.empty()) return "this host has no InfiniBand or RoCE adapter.";
  if (std::ranges::none_of(ports_, &Port::is_usable)) {
    std::vector<std::string> reasons;
    for (const Port& port : ports_) {
      if (port.is_allowed) reasons.push_back(concat(port.name(), ": ", port.problem));
    }
    if (!reasons.empty()) return concat("no port can be used (", join(reasons, "; "), ").");
    for (const Port& port : ports_) reasons.push_back(port.name());
    return concat("NCCL_IB_HCA=", in_quotes(options_.adapters),
                  " leaves no adapter. This host has ", join(reasons, ", "), '.');
  }
  if (!limit_ || *limit_ >= bytes_per_connection()) return {};
  return concat("the memlock limit is ", *limit_ >> 10, " KiB, and a connection needs ",
                bytes_per_connection() >> 10, " KiB. ", kMemlockAdvice);
}

// An adapter that has been reset answers only when it is opened again.
std::shared_ptr<Adapter> Fabric::open(const Port& port) {
  if (const auto known = adapters_.find(port.device); known != adapters_.end()) {
    PortAttributes unused{};
    const bool answers =
        library().ibv_query_port(known->second->context(), port.number, &unused) == 0;
    if (answers || known->second.use_count() > 1) return known->second;
    adapters_.erase(known);
  }
  auto opened = std::make_shared<Adapter>(port.device);
  return adapters_[port.device] = std::move(opened);
}

// Each connection is sure of the room for its own frames, so none ever waits for another's.
std::size_t Fabric::bytes_per_connection() const {
  return 2 * (kRingBytes + static_cast<std::size_t>(depth_) * kMaxPayload) + kLockedExtra;
}

std::shared_ptr<void> Fabric::admit() const {
  const auto count = static_cast<std::size_t>(ticket_.use_count()) - 1;
  if (count >= kMostQueuePairs) {
    throw Error(Cause::system, concat("a process has at most ", count, " RDMA connections."));
  }
  if (limit_ && (count + 1) * bytes_per_connection() > *limit_) {
    throw Error(Cause::system, concat("the memlock limit of ", *limit_ >> 10,
                                      " KiB has no room for another connection. ", kMemlockAdvice));
  }
  return ticket_;
}

Registration Fabric::pin(Adapter& adapter, ConstBytes bytes, int access) {
  if (Registration made = adapter.try_register(bytes, access)) return made;
  for (auto& [device, any] : adapters_) {
    std::erase_if(any->blocks_, [](const auto& entry) { return entry.second.use_count() == 1; });
  }
  if (Registration made = adapter.try_register(bytes, access)) return made;
  throw Error(Cause::system, concat("memory cannot be registered: ", errno_text(errno),
                                    ". The memlock limit may be too low. ", kMemlockAdvice));
}

Registration Fabric::pin(Adapter& adapter, const BlockRef& block) {
  const Block* key = &block.block();
  if (const auto known = adapter.blocks_.find(key); known != adapter.blocks_.end()) {
    return known->second;
  }
  Registration made = pin(adapter, {key->data, key->size}, kLocalWrite | kRemoteRead);
  return adapter.blocks_[key] = std::move(made);
}

bool Fabric::registering_pays(Adapter& adapter, ConstBytes payload) {
  if (!library().may_register_any) return false;
  if (adapter.long_payloads_++ % kPayloadsPerMeasurement == 0) {
    const BlockRef spare = arena_.lease(payload.size());
    bool works = true;
    const Duration registering =
        least_time_of([&] { works &= adapter.try_register(payload, kRemoteRead) != nullptr; });
    const Duration copying =
        least_time_of([&] { copy_bytes(spare.data(), payload.data(), payload.size()); });
    adapter.registering_pays_ = works && registering < tuning.registration_allowance * copying;
  }
  return adapter.registering_pays_;
}

}  // namespace sennit::verbs
