// A process's RDMA adapters, and the memory that it has registered with them.
#pragma once

#include <map>
#include <memory>

#include "base/clock.hpp"
#include "links/arena.hpp"
#include "links/verbs/ports.hpp"
#include "links/verbs/verbs.hpp"

namespace sennit::verbs {

// A registration must end before its memory is unmapped or gets other pages. Otherwise the adapter
// would go on with the old pages, and report no error.
using Registration = std::shared_ptr<MemoryRegion>;

// Tests change this, to take each way in turn.
struct Tuning {
  // A caller's memory is registered if that takes less than this many times as long as a copy.
  double registration_allowance = 1;
};
inline Tuning tuning;

// Returns how many bytes this process may lock, or nothing if there is no limit.
std::optional<std::size_t> memlock_limit();

class Adapter {
 public:
  explicit Adapter(const std::string& device);

  [[nodiscard]] Context* context() const { return context_.get(); }
  [[nodiscard]] ProtectionDomain* domain() const { return domain_.get(); }
  // Returns null, with errno set, if it fails.
  [[nodiscard]] Registration try_register(ConstBytes bytes, int access) const;

 private:
  friend class Fabric;

  std::unique_ptr<Context, Destroyer<&Library::ibv_close_device>> context_;
  std::unique_ptr<ProtectionDomain, Destroyer<&Library::ibv_dealloc_pd>> domain_;
  std::map<const Block*, Registration> blocks_;
  std::uint64_t long_payloads_ = 0;
  bool registering_pays_ = false;
};

// Every function needs the engine's lock. Errors are phrases that say why RDMA cannot be used.
class Fabric {
 public:
  // The size of each of a connection's two rings.
  static constexpr std::size_t kRingBytes = 256 << 10;
  static constexpr int kMostReads = 4;

  // Opens nothing until it is needed.
  Fabric(Arena& arena, const Settings& settings);
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  ~Fabric();

  [[nodiscard]] Arena& arena() const { return arena_; }
  [[nodiscard]] const Options& options() const { return options_; }
  // The near ports come first, in an order that differs between a host's processes.
  [[nodiscard]] const std::vector<Port>& ports() const { return ports_; }
  // Reads the ports' states again, unless that has just been done.
  void refresh();
  // Returns why no port can be used, or nothing if one can.
  [[nodiscard]] std::string obstacle() const;
  std::shared_ptr<Adapter> open(const Port& port);

  // Counts a connection for as long as the result lives. Throws if there is no room for another.
  [[nodiscard]] std::shared_ptr<void> admit() const;
  // How many long frames each connection may have under way in each direction.
  [[nodiscard]] int depth() const { return depth_; }

  // Registers memory of Sennit's own, and throws if that fails.
  Registration pin(Adapter& adapter, ConstBytes bytes, int access);
  // The same for a block of the arena, which stays registered until the arena trims it.
  Registration pin(Adapter& adapter, const BlockRef& block);
  // Returns true if registering other memory for one frame is safe, and quicker than copying it.
  bool registering_pays(Adapter& adapter, ConstBytes payload);

 private:
  [[nodiscard]] std::size_t bytes_per_connection() const;

  Arena& arena_;
  Options options_;
  std::optional<unsigned> node_;
  std::optional<std::size_t> limit_ = memlock_limit();
  int depth_;
  std::vector<Port> ports_;
  std::optional<Instant> refreshed_at_;
  std::map<std::string, std::shared_ptr<Adapter>> adapters_;
  std::shared_ptr<void> ticket_ = std::make_shared<int>();  // each connection has a copy
};

}  // namespace sennit::verbs
