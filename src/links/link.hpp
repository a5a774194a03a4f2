// The interface of a way to another process, such as a shared-memory ring or a set of TCP sockets.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "links/arena.hpp"
#include "links/frame.hpp"
#include "runtime/engine.hpp"

namespace sennit {

class Peer;
namespace network {
class Session;
}

// The number that a Peer gives to a frame that it sends. Tickets start at 1, and only grow.
using Ticket = std::uint64_t;

// The bytes that follow a frame's header. Frame::length gives their size.
struct Payload {
  const std::byte* data = nullptr;
  // The block that holds `data`, or null. A link may keep a copy of the BlockRef for as long as it
  // needs the bytes, since nobody writes to a block that has other references.
  const BlockRef* block = nullptr;
  // True if the sender can keep `data` valid and unchanged until the link releases it.
  bool may_borrow = false;
};

// What Link::send() did with a frame. A frame is *delivered* once it would arrive even if this
// process ended.
enum class Sent : std::uint8_t {
  no_room,    // The link did not take the frame. It calls Peer::resume_sender() once it has room.
  delivered,  // The sender may reuse the payload, and the link will report nothing more.
  copied,     // The sender may reuse the payload. The link will call Peer::acknowledged().
  borrowed,   // The link will call Peer::released() for the payload, and Peer::acknowledged().
};

// Throws the error for data that no correct peer sends. If Link::poll() throws this error, the
// engine closes the link.
[[noreturn]] void throw_malformed(std::string_view what);

// A link carries the frames of all groups, in order, and reports every event to its Peer. The
// receiving side never refuses a frame, because channels send only against credit. Every function
// needs the engine's lock, and none may block.
class Link : public Source {
 public:
  struct Traits {
    std::size_t frame_size;  // the best payload size for the frames of a long message
    std::size_t depth;       // the bytes to keep in flight, beyond kBaseCredit, to fill the link
    int looks;               // the number of calls to peek() that lasts a few round trips
    bool crosses_network = false;
  };

  // The oldest frame that has arrived and has not been consumed.
  struct Front {
    Frame frame;
    const std::byte* payload;  // null if the frame can be consumed only by poll()
  };

  enum class Condition : std::uint8_t {
    sound,
    broken,     // Nothing can pass until it is mended.
    abandoned,  // The same, and the peer seems to have gone.
  };

  Link(std::shared_ptr<Peer> peer, Traits traits);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  // Takes all of a frame or none of it. If this function throws, it has taken none. It returns
  // Sent::borrowed only if `payload.may_borrow`, and reports nothing about `ticket` before it has
  // returned. Only Peer calls it.
  virtual Sent send(const Frame& frame, const Payload& payload, Ticket ticket) = 0;
  // Stops using a borrowed payload before returning, and does not report its release. The receiver
  // must never see wrong bytes, so the link either still sends the frame intact, or closes.
  virtual void cancel(Ticket /*ticket*/) noexcept {}

  // Returns the next frame without consuming it, or null if none has arrived. With pop(), this lets
  // an inline call read a payload where it lies. A link need not support the two.
  virtual const Front* peek() { return nullptr; }
  // Consumes the frame that peek() returned, which must have had a payload.
  virtual Frame pop() { return {}; }

  [[nodiscard]] Need need() const override;

  // Sends any gathered frames now, and reports those that have been delivered to the Peer.
  virtual void check_deliveries() {}
  // Closes the link, and makes the groups that use it fail with this process as the one at fault.
  void fail_locally(const std::string& reason) final;
  // Drops the BlockRefs of unsent frames. Called on all links before they are destroyed together,
  // because one link may hold a block that another link owns.
  virtual void drop_blocks() {}

  // Starts to make sure that the peer has all that the link has taken so far. is_settled() returns
  // true once it has, so that nothing will have to be sent again.
  virtual void settle() {}
  [[nodiscard]] virtual bool is_settled() const { return true; }
  [[nodiscard]] virtual Condition condition() const { return Condition::sound; }
  // Returns the least time that a frame takes to arrive. This may take a system call.
  [[nodiscard]] virtual Duration latency() const { return {}; }
  // Returns the session of a link whose connections can be made again, or else null.
  [[nodiscard]] virtual network::Session* session() { return nullptr; }
  // Returns true if the link can be destroyed: it has closed, and no BlockRef refers to its memory.
  [[nodiscard]] virtual bool is_drained() const;
  // Returns a phrase such as "shared memory" or "TCP from ... to ...".
  [[nodiscard]] virtual std::string describe() const = 0;

  [[nodiscard]] const Traits& traits() const { return traits_; }
  [[nodiscard]] Peer& peer() const { return *peer_; }

 protected:
  [[nodiscard]] Engine& engine() const { return engine_; }
  [[nodiscard]] Arena& arena() const { return arena_; }

 private:
  std::shared_ptr<Peer> peer_;
  Engine& engine_;
  Arena& arena_;
  Traits traits_;
};

}  // namespace sennit
