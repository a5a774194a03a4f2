// The link between processes that cannot share memory.
#pragma once

#include <optional>
#include <string>

#include "links/network/session.hpp"
#include "links/peer.hpp"

namespace sennit {

// Lets the engine drive a network::Session. The link outlives its connections, and closes only if
// the peer breaks the protocol or one of the two ends gives the session up.
class NetworkLink final : public Link, network::Session::Owner {
 public:
  // The link must be attached to the router before its session is given a connection.
  NetworkLink(std::shared_ptr<Peer> peer, std::uint64_t session_id);

  Sent send(const Frame& frame, const Payload& payload, Ticket ticket) override;
  void cancel(Ticket ticket) noexcept override;
  bool poll() override;
  [[nodiscard]] Need need() const override;
  [[nodiscard]] Input input() const override { return Input::signalled; }
  const Front* peek() override;
  Frame pop() override { return session_.pop(); }
  void flush() override { session_.flush(); }
  void check_deliveries() override;
  [[nodiscard]] bool has_backlog() const override { return session_.has_backlog(); }
  void prepare_to_sleep() override;
  void descriptor_is_ready() override { session_.note_readable(); }
  void fail(const std::string& reason) override;
  void drop_blocks() override { session_.drop_blocks(); }
  void settle() override { session_.settle(); }
  [[nodiscard]] bool is_settled() const override;
  [[nodiscard]] Condition condition() const override;
  [[nodiscard]] Duration latency() const override;
  [[nodiscard]] std::string describe() const override;
  [[nodiscard]] network::Session* session() override { return &session_; }

 private:
  BlockRef lease(std::size_t size) override { return arena().lease(size); }
  std::byte* destination(const Frame& frame) override { return peer().destination(frame); }
  void received(const Frame& frame, const std::byte* payload, BlockRef& block) override {
    peer().received(frame, payload, block);
  }
  void released(network::Number number) override { peer().released(number); }
  void on_added(network::Connection& connection) override;
  void on_removed(network::Connection& connection) noexcept override;
  void on_output(bool needs_transmit) noexcept override;

  bool update_deliveries();

  network::Session session_;
  std::uint64_t progress_ = 0;            // the session's, when it was last looked at
  std::optional<Instant> stalled_since_;  // the engine's first sleep since the last progress
  bool stall_reported_ = false;
  bool has_slept_ = false;  // since the last poll, which is when frames may have become late
};

}  // namespace sennit
