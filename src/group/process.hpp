// What all of a process's groups share: two threads, the listeners, the links and the arena.
#pragma once

#include <memory>
#include <optional>

#include "base/settings.hpp"
#include "connect/rendezvous.hpp"
#include "watch/status.hpp"

namespace sennit {

// It lives for as long as any of its groups, or their Works, do.
class Process {
 public:
  explicit Process(Settings chosen);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // Whether this is a forked child's copy, which must be left exactly as it is.
  [[nodiscard]] bool is_inherited() const { return generation_ != fork_generation(); }

  Connector& connector() { return services_->connector; }
  Lobby& lobby() { return services_->lobby; }
  Watch& watch() { return services_->watch; }

  const Settings settings;
  Engine engine;
  Arena arena;
  EventLoop loop;

  Switchboard& board() { return services_->board; }

 private:
  struct Services {
    Services(Process& process, const Contact& self);

    Switchboard board;
    Connector connector;
    Lobby lobby;
    Watch watch;
    std::optional<StatusDesk> status;
  };

  std::uint32_t generation_ = fork_generation();
  std::unique_ptr<Services> services_;
};

}  // namespace sennit
