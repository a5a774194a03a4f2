// Carries the rendezvous's and the watch's messages to one process. The event loop serves it.
#pragma once

#include <functional>
#include <map>
#include <string_view>

#include "links/network/session.hpp"
#include "net/message_stream.hpp"
#include "runtime/event_loop.hpp"

namespace sennit {

// The messages form a stream of bytes, which a network::Session carries, over TCP or a Unix socket.
class ControlConnection final : network::Session::Owner, Lender {
 public:
  // `on_broken` says that a message has been lost. It is the last call, and may destroy the
  // ControlConnection.
  ControlConnection(EventLoop& loop, std::uint64_t session_id,
                    std::function<void(std::string_view)> on_message,
                    std::function<void()> on_broken);

  // Never blocks. A failure shows as `on_broken`, never as a missing message.
  void send(std::string_view message);

  // These two are as in Link.
  void settle();
  [[nodiscard]] bool is_settled() const;
  // The addresses in use, or in last use.
  [[nodiscard]] network::Path path() const { return session_.current_path(); }
  [[nodiscard]] network::Session& session() { return session_; }
  [[nodiscard]] const network::Session& session() const { return session_; }

  bool is_announced = false;  // the connector's clients have last heard that it is connected

 private:
  // The blocks come from the heap, so that running out of arena can still be reported.
  BlockRef lease(std::size_t size) override;
  void take_back(Block& block) noexcept override;
  void received(const Frame& frame, const std::byte* payload, BlockRef& block) override;
  void on_added(network::Connection& connection) override;
  void on_removed(network::Connection& connection) noexcept override;
  void on_output(bool /*needs_transmit*/) noexcept override {}

  void serve();
  void write();
  void watch_for_room();

  EventLoop& loop_;
  std::function<void(std::string_view)> on_message_;
  std::function<void()> on_broken_;
  std::string output_;  // what the session has not yet taken
  MessageReader reader_;
  std::size_t taken_in_turn_ = 0;
  network::Session session_;
  std::map<int, EventLoop::Subscription> subscriptions_;
  Timer again_;  // serves input that no socket signals, and retries writes
};

}  // namespace sennit
