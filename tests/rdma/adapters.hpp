// Runs ranks whose links use RDMA, and watches what they ask of libibverbs.
#pragma once

#include <cstdlib>

#include "connect/links.hpp"
#include "links/verbs/fabric.hpp"

namespace sennit::test {

// Under scripts/soft-roce, tests know the adapters and may take them down.
inline bool is_emulated() { return contents_of("/sys/class/infiniband/rxe3/parent") == "roce3\n"; }

inline void shell(const std::string& command) {
  // NOLINTNEXTLINE(*-command-processor, cert-env33-c, *-mt-unsafe)
  require(std::system(command.c_str()) == 0, command);
}

inline void set_cable(int cable, bool is_up) {
  shell(concat("ip link set roce", 2 * cable, is_up ? " up" : " down"));
}

// Counts this process's calls, and can alter what it writes. Make it before any adapter is opened.
struct Spy {
  static void install() {
    auto& table = const_cast<verbs::Library&>(verbs::library());  // NOLINT(*-const-cast)
    static const verbs::Library real = table;
    static verbs::Context first{};
    table.ibv_reg_mr = [](verbs::ProtectionDomain* domain, void* at, std::size_t size, int access) {
      verbs::MemoryRegion* region = real.ibv_reg_mr(domain, at, size, access);
      ++registrations;
      callers_regions += region != nullptr && access == verbs::kRemoteRead ? 1 : 0;
      if (region != nullptr && access == verbs::kRemoteRead) of_callers.insert(region);
      return region;
    };
    table.ibv_dereg_mr = [](verbs::MemoryRegion* region) {
      callers_regions -= static_cast<int>(of_callers.erase(region));
      ++deregistrations;
      return real.ibv_dereg_mr(region);
    };
    table.ibv_open_device = [](verbs::Device* device) {
      verbs::Context* context = real.ibv_open_device(device);
      if (context == nullptr) return context;
      first.post_send =
          std::exchange(context->post_send,
                        [](verbs::Qp* pair, verbs::SendRequest* request, verbs::SendRequest** bad) {
                          note(*request);
                          if (swallows_requests) return 0;
                          return first.post_send(pair, request, bad);
                        });
      return context;
    };
  }

  static void note(const verbs::SendRequest& request) {
    if (request.opcode == verbs::kRead) return void(++reads);
    if (request.num_sge == 0) return void(++credits);
    ++writes;
    const bool is_spoilt = damages_long_writes && request.sg_list->length > 4096;
    if (writes_until_damage.fetch_sub(1) != 1 && !is_spoilt) return;
    // NOLINTNEXTLINE(*-int-to-ptr): a byte of the first header
    reinterpret_cast<std::byte*>(request.sg_list->addr)[9] ^= std::byte{4};
  }

  static inline std::atomic<std::size_t> copied_size = 0;
  static inline std::atomic<int> copies = 0;  // of that size
  static inline std::atomic<int> writes = 0;
  static inline std::atomic<int> credits = 0;
  static inline std::atomic<int> reads = 0;
  static inline std::atomic<int> registrations = 0;
  static inline std::atomic<int> deregistrations = 0;
  static inline std::atomic<int> callers_regions = 0;  // that exist now
  static inline std::atomic<bool> swallows_requests = false;
  static inline bool damages_long_writes = false;
  static inline std::atomic<int> writes_until_damage = 0;
  static inline std::set<verbs::MemoryRegion*> of_callers;  // under the engine's lock
};

enum class Way : std::uint8_t { staged, registered };

inline void take(Way way) { verbs::tuning.registration_allowance = way == Way::staged ? 0 : 1e6; }

inline std::vector<PathReport> rdma_paths(const Group& group, int rank) {
  std::vector<PathReport> paths = link_report(group, rank).paths;
  std::erase_if(paths,
                [](const PathReport& path) { return !path.is_rdma || path.connections == 0; });
  return paths;
}

inline std::uint64_t bytes_by_tcp(const Group& group) {
  std::uint64_t bytes = 0;
  for (int rank = 0; rank < group.size(); ++rank) {
    for (const PathReport& path : link_report(group, rank).paths)
      bytes += path.is_rdma ? 0 : path.bytes_sent;
  }
  return bytes;
}

// Makes calls until every link has at least that many RDMA connections.
inline void await_paths(Group& group, std::size_t count = 1) {
  sum_until(group, count > 1 ? 1 << 19 : 3, [&] {
    for (int rank = 0; rank < group.size(); ++rank) {
      if (rank != group.rank() && rdma_paths(group, rank).size() < count) return false;
    }
    return true;
  });
}

// Each rank is on a host of its own. In emulation, even and odd ranks are at the two ends of the
// first `cables` cables.
struct RdmaRanks {
  [[nodiscard]] std::vector<Outcome> run(const std::function<void(Rank&, Group&)>& body) const {
    Processes all{.job = {placed(size, size), {.timeout = 10min}, {{"NCCL_IB_DISABLE", "0"}}},
                  .patience = 10min};
    return all.run([&](Rank& own) {
      const int end = own.rank % 2;
      if (is_emulated()) {
        own.job.environment["NCCL_IB_HCA"] =
            concat("rxe", end, cables > 1 ? concat(",rxe", end + 2) : "");
      }
      Spy::install();
      take(way);
      prepare(own);
      body(own, own.join());
    });
  }

  int size = 2;
  int cables = 1;
  Way way = Way::staged;
  std::function<void(Rank&)> prepare = [](Rank&) {};
};

class EachWay : public testing::TestWithParam<Way> {};

inline std::vector<std::uint8_t> pattern(std::size_t size, std::uint64_t seed) {
  std::vector<std::uint8_t> bytes(size);
  for (std::size_t at = 0; at < size; ++at)
    bytes[at] = static_cast<std::uint8_t>(at + (at >> 8) + (at >> 16) + seed);
  return bytes;
}

inline void expect_quiet(const std::vector<Outcome>& outcomes) {
  expect_returned(outcomes);
  for (const Outcome& outcome : outcomes) EXPECT_EQ(outcome.log, "");
}

}  // namespace sennit::test

#define SENNIT_EACH_WAY(suite)                                \
  using suite = EachWay; /* NOLINT(*-macro-parentheses) */    \
  INSTANTIATE_TEST_SUITE_P(                                   \
      , suite, testing::Values(Way::staged, Way::registered), \
      [](const auto& test) { return test.param == Way::staged ? "staged" : "registered"; })
