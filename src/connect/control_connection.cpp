#include "connect/control_connection.hpp"

#include <algorithm>

#include "base/limits.hpp"
#include "base/log.hpp"

namespace sennit {
namespace {

constexpr Duration kRetryTime = 10ms;
// A turn on the event loop ends once it has taken this many bytes, counting each step as some.
constexpr std::size_t kBytesPerTurn = 16 << 10;
constexpr std::size_t kBytesPerStep = 256;

}  // namespace

ControlConnection::ControlConnection(EventLoop& loop, std::uint64_t session_id,
                                     std::function<void(std::string_view)> on_message,
                                     std::function<void()> on_broken)
    : loop_(loop),
      on_message_(std::move(on_message)),
      on_broken_(std::move(on_broken)),
      session_(*this, session_id),
      again_(loop, [this] { serve(); }) {}

BlockRef ControlConnection::lease(std::size_t size) {
  if (size == 0) return {};
  auto* memory = static_cast<std::byte*>(::operator new(sizeof(Block) + size));
  return {*new (memory) Block{.data = memory + sizeof(Block), .lender = this}, size};
}

void ControlConnection::take_back(Block& block) noexcept { ::operator delete(&block); }

void ControlConnection::on_added(network::Connection& connection) {
  again_.fire_within(0s);
  const Descriptor& socket = dynamic_cast<network::SocketConnection&>(connection).stream.socket();
  subscriptions_.try_emplace(socket.get(), loop_, socket, [this] {
    session_.note_readable();
    serve();
  });
}

void ControlConnection::on_removed(network::Connection& connection) noexcept {
  subscriptions_.erase(connection.descriptor());
  // Its frames must go again on any other connection.
  if (!subscriptions_.empty()) run_handler([this] { again_.fire_within(0s); });
}

void ControlConnection::send(std::string_view message) {
  output_ += MessageReader::frame(message);
  try {
    write();
  } catch (const std::exception&) {
    again_.fire_within(kRetryTime);  // serve() meets the error again, unless it has passed
  }
}

void ControlConnection::write() {
  ConstBytes rest = std::as_bytes(std::span(output_));
  try {
    while (!rest.empty()) {
      Frame frame{};
      frame.length = static_cast<std::uint32_t>(std::min(rest.size(), network::kLargestGathered));
      if (session_.send(frame, {.data = rest.data()}) == Sent::no_room) break;
      rest = rest.subspan(frame.length);
    }
  } catch (const std::bad_alloc&) {
    release_memory_reserve();
    again_.fire_within(kRetryTime);
  }
  output_.erase(0, output_.size() - rest.size());
  session_.transmit();
  watch_for_room();
}

void ControlConnection::watch_for_room() {
  for (const auto& connection : session_.sockets()) {
    const bool has_output =
        connection->has_backlog() || (!output_.empty() && session_.has_window());
    subscriptions_.at(connection->descriptor())
        .watch_for_room(has_output && !connection->lacks_memory());
    if (connection->lacks_memory() || (connection->is_blocked() && !connection->has_backlog())) {
      again_.fire_within(kRetryTime);
    }
  }
}

void ControlConnection::received(const Frame& frame, const std::byte* payload,
                                 BlockRef& /*block*/) {
  reader_.feed({reinterpret_cast<const char*>(payload), frame.length});
  taken_in_turn_ += frame.length;
}

void ControlConnection::serve() {
  try {
    for (taken_in_turn_ = 0; session_.receive(false); taken_in_turn_ += kBytesPerStep) {
      while (const auto message = reader_.next()) on_message_(*message);
      if (taken_in_turn_ < kBytesPerTurn) continue;
      again_.fire_within(0s);
      break;
    }
    for (const auto& connection : session_.sockets()) {
      if (connection->stream.awaits_rest_of_record()) session_.on_change();
    }
    return write();
  } catch (const std::exception& error) {
    // Whichever end is at fault, a message has been lost, so the session must end.
    if (is_local_error(error)) log_exception(error);
  }
  session_.close();
  std::exchange(on_broken_, nullptr)();
}

// A Unix socket loses nothing that it has taken.
void ControlConnection::settle() {
  if (path().is_tcp()) session_.settle();
  watch_for_room();
}

bool ControlConnection::is_settled() const {
  return output_.empty() && !session_.has_backlog() && session_.is_settled();
}

}  // namespace sennit
