// What all of a process's groups share: a few threads, the listeners, the links and the arena.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "base/settings.hpp"
#include "connect/connector.hpp"
#include "connect/rendezvous.hpp"
#include "connect/survivors.hpp"
#include "links/trimmer.hpp"
#include "record/recorder.hpp"
#include "runtime/thread.hpp"
#include "watch/status.hpp"

namespace sennit {

// A Process lives for as long as any of its groups, their Works or its handles do.
class Process {
 public:
  explicit Process(Settings chosen);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // Returns true if this is a forked child's copy, which must be neither used nor changed.
  [[nodiscard]] bool is_inherited() const { return generation_ != fork_generation(); }

  // Makes sure that some thread can run callbacks, or throws. It needs the lock.
  void require_helper() {
    if (!helpers_.front()) helpers_.front().emplace();
  }

  Connector& connector() { return services_->connector; }
  JoinDispatcher& dispatcher() { return services_->dispatcher; }
  AgreementDispatcher& agreements() { return services_->agreements; }
  std::optional<record::Recorder>& recorder() { return services_->recorder; }
  Watch& watch() { return services_->watch; }

  const Settings settings;
  const TlsContext* const tls = TlsContext::for_secret(settings.secret);
  Engine engine;
  Arena arena;
  Timeline timeline;
  EventLoop loop;
  bool has_warned_of_descriptors = false;  // guarded by the lock

  Router& router() { return services_->router; }

 private:
  struct Services {
    Services(Process& process, const ProcessInfo& self);

    Router router;
    Connector connector;
    JoinDispatcher dispatcher;
    AgreementDispatcher agreements;
    Trimmer trimmer;
    Watch watch;
    std::optional<StatusServer> status;
    std::optional<record::Recorder> recorder;
  };

  std::uint32_t generation_ = fork_generation();
  // There are two resident helpers, so that a callback on one can wait for a future that the other
  // completes.
  std::array<std::optional<ResidentHelper>, 2> helpers_;
  std::unique_ptr<Services> services_;
};

}  // namespace sennit
