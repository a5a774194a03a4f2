// A send or a receive on CUDA memory, in either mode.
#pragma once

#include <optional>

#include "cuda/p2p.hpp"
#include "cuda/session.hpp"
#include "group/script_run.hpp"
#include "sennit/detail.hpp"

namespace sennit {

// First a header is matched like any host message, which keeps the call in order with other
// messages. The header names two tags beyond the users' range, one for each direction, on which the
// rest follows.
//
// In the host wait, the GPU's TransferLoop pumps the script, from when the call has its partner.
class MessageRun final : public ScriptRun, cuda::PeerChannel {
 public:
  MessageRun(Member& member, const detail::Message& message, const CallOptions& options,
             std::shared_ptr<cuda::Script> script, cuda::MessageSteps steps);

  // Makes the call in the host wait. Call it without the lock.
  static Work make(Member& member, const detail::Message& message, const CallOptions& options);

  void start() override;
  void resume() override;
  void stop() override;

 private:
  bool can_go_on(bool has_moved, Instant now) override { return has_moved || now >= retry_at_; }
  std::shared_ptr<void> buffers() override { return host_; }
  void start_send(ConstBytes bytes) override;
  void start_receive(Bytes bytes) override;
  [[nodiscard]] bool is_sending() const override { return transfers.sending > 0; }
  [[nodiscard]] bool is_receiving() const override { return transfers.receiving > 0; }

  [[nodiscard]] std::int64_t tag_for(bool is_outgoing) const;
  void make_host();
  void refuse_message(const std::optional<Envelope::Contents>& sent);
  void start_runner();
  cuda::Progress pump();

  Buffer data_;
  bool is_send_;
  cuda::MessageSteps steps_;
  DeviceHeader header_;
  Envelope header_message_;
  std::optional<Envelope> outgoing_;
  std::optional<Envelope> incoming_;
  std::shared_ptr<cuda::MessageHost> host_;  // null until the header is known
  Instant retry_at_ = Instant::max();

  // For the host wait. Once the runner has started, only it uses these.
  std::optional<cuda::StartEvent> start_event_;
  bool has_had_runner_ = false;
  std::optional<cuda::Pump> pump_;
  std::exception_ptr thrown_;
  Instant gives_up_at_ = Instant::max();
};

}  // namespace sennit
