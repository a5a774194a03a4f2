// The ends of sessions, and wires between them that a test works by hand.
#pragma once

#include <sys/socket.h>

#include "links/helpers.hpp"
#include "links/network/session.hpp"
#include "net/socket.hpp"

namespace sennit::test {

// Unlike TCP sockets, these hold a predictable amount.
inline std::array<Descriptor, 2> narrow_pair(int room = 4096) {
  std::array<int, 2> numbers{};
  EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, numbers.data()), 0);
  std::array ends{Descriptor::try_open([&] { return numbers[0]; }),
                  Descriptor::try_open([&] { return numbers[1]; })};
  for (const Descriptor& end : ends) set_socket_option(end, SOL_SOCKET, SO_SNDBUF, room);
  return ends;
}

// Keeps the payloads that arrive. Those of frames with an odd label go straight to a buffer, as
// when a receive has been posted.
struct SessionEnd final : network::Session::Owner {
  BlockRef lease(std::size_t size) override { return arena.lease(size); }
  std::byte* destination(const Frame& frame) override {
    return frame.label % 2 == 1 ? posted.data() : nullptr;
  }
  void received(const Frame& frame, const std::byte* payload, BlockRef& /*block*/) override {
    payloads.emplace_back(payload, payload + frame.length);
    direct += payload == posted.data() ? 1 : 0;
  }
  void on_added(network::Connection& /*connection*/) override {}
  void on_removed(network::Connection& /*connection*/) noexcept override {}
  void on_output(bool /*needs_transmit*/) noexcept override {}

  bool send(ConstBytes bytes, std::uint64_t label = 0) {
    Frame frame{};
    frame.length = static_cast<std::uint32_t>(bytes.size());
    frame.label = label;
    return session.send(frame, {.data = bytes.data(), .may_borrow = lends}) != Sent::no_room;
  }
  // Returns true if there was any work.
  bool step() {
    const bool has_written = session.transmit();
    return session.receive(true) || has_written;
  }

  Arena arena;
  ByteVector posted = ByteVector(kMaxPayload);
  std::vector<ByteVector> payloads;
  int direct = 0;
  bool lends = false;
  network::Session session{*this, 1};
};

// A connection between two sessions, whose bytes move only when they are told to.
class Wire {
 public:
  Wire(network::Session& one, network::Session& other, std::uint64_t id) {
    for (const int side : {0, 1}) {
      auto [near, far] = narrow_pair(100'000);
      (side == 0 ? one : other).add(Stream(std::move(near)), id, {}, side == 0);
      ends_.at(side) = std::move(far);
    }
  }

  // Moves up to `most` bytes that side `from` has written, and returns how many. If `altered` is
  // among their places, that byte is changed.
  std::size_t move(int from, std::size_t most = 1 << 20, std::size_t altered = SIZE_MAX) {
    ByteVector bytes(most);
    const ssize_t count = recv(ends_.at(from).get(), bytes.data(), most, MSG_PEEK);
    if (count == 0 || (count < 0 && errno != EAGAIN)) cut();
    if (count <= 0) return 0;
    if (altered < most) bytes[altered] ^= std::byte{0x10};
    const ssize_t sent = send(ends_.at(1 - from).get(), bytes.data(), count, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) cut();
    return sent > 0 ? recv(ends_.at(from).get(), bytes.data(), sent, 0) : 0;
  }
  void cut() { ends_ = {}; }
  [[nodiscard]] bool is_cut() const { return !ends_[0]; }

 private:
  std::array<Descriptor, 2> ends_;
};

}  // namespace sennit::test
