// Another process, as this process's channels and links see it.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/fifo.hpp"
#include "links/link.hpp"
#include "links/transfers.hpp"

namespace sennit {

class Channel;
class Router;

// A Peer stands between all channels to one process and the link to it. It numbers the frames that
// channels send, and turns the link's reports on those numbers into the completion of calls.
//
// A Peer has one link in its life, which rides out the network's faults by itself. If the link
// breaks all the same, frames may have been lost, so the Peer closes for good, and groups that are
// made later get a new Peer.
class Peer : public std::enable_shared_from_this<Peer> {
 public:
  // A call that waits for the release or the acknowledgement of a frame, and the channel that sent
  // the frame. The wait ends with channel->complete(*transfers).
  struct Waiter {
    Channel* channel;
    Transfers* transfers;
  };

  Peer(Router& router, ProcessId id);

  [[nodiscard]] Router& router() const { return router_; }
  // Starts to use `connected`, which the router owns.
  void attach(Link& connected);

  // Channels call the following functions.

  // Gives a frame the next ticket, and offers it to the link. Returns Sent::no_room if there is no
  // link. After Sent::borrowed the caller must call await_release().
  Sent send(const Frame& frame, const Payload& payload) {
    if (link == nullptr) return Sent::no_room;
    const Sent sent = link->send(frame, payload, last_ticket_ + 1);
    if (sent != Sent::no_room) ++last_ticket_;
    return sent;
  }
  // Returns the ticket of the last frame that send() accepted.
  [[nodiscard]] Ticket last_ticket() const { return last_ticket_; }
  // Makes `waiter` wait until the link releases the payload that it has just borrowed. If there is
  // no memory to record the wait, cancels the loan instead and returns false.
  bool await_release(Waiter waiter) noexcept;
  // Returns true if all frames up to `ticket` have been delivered. Asks the link if necessary.
  bool check_delivery(Ticket ticket);
  // Makes `waiter` wait until all frames up to `ticket` have been delivered.
  void await_delivery(Ticket ticket, Waiter waiter) {
    deliveries_.emplace(ticket, waiter);
    activate();
  }
  // Queues `channel` for one call of its take_turn().
  void wait_for_turn(Channel& channel) {
    senders_.push(&channel);
    activate();
  }
  // Add to or take from the number of transfers that wait for a frame from the peer, or for credit.
  void add_interest() {
    ++interest_;
    activate();
  }
  void drop_interest(std::size_t count = 1) { interest_ -= count; }
  // Cancels the loans of a closing channel, and drops its waits and its place in the queue.
  void forget(const Channel& channel);

  // These three call the link's functions of the same names. Only pop() requires an open link.
  // NOLINTBEGIN(*-function-const): they change the link, which is part of the Peer
  const Link::Front* peek() { return link != nullptr ? link->peek() : nullptr; }
  Frame pop() { return link->pop(); }
  bool poll() { return link != nullptr && Engine::poll(*link); }
  // NOLINTEND(*-function-const)
  // Returns the link's traits, which are all zero until a link has been attached.
  [[nodiscard]] const Link::Traits& traits() const { return traits_; }

  // Links call the following functions.

  // Returns the buffer for the payload of `frame`, or null if no posted receive matches it. The
  // answer changes only if the receive is cancelled, so a link must ask again before each write.
  std::byte* destination(const Frame& frame);
  // Hands over an arrived frame. `block` is empty, or holds the payload and may be moved from.
  // Without a block, `payload` need stay valid only until this function returns.
  void received(const Frame& frame, const std::byte* payload, BlockRef& block);
  // Reports that the link has stopped using the borrowed payload of one frame.
  void released(Ticket ticket);
  // Reports that all frames up to and including `ticket` have been delivered.
  void acknowledged(Ticket ticket);
  // Reports that bytes have moved, so that the watch does not take a slow call for a stuck one.
  void note_progress();
  // Reports that the link is full, perhaps because no thread of the other process is polling it.
  void stalled() const;
  // Reports that the link is about to break through this process's own fault.
  void note_local_error(const std::string& reason) const;
  // Reports that the link has closed. It uses no borrowed payload, and reports nothing, after this.
  void broke(std::string reason);

  // Gives turns to the queued channels, oldest first, until one sends a frame. Returns true if one
  // did. A link calls this from its poll().
  bool resume_sender() { return has_senders() && give_turns(); }
  [[nodiscard]] bool has_senders() const { return !senders_.empty(); }
  [[nodiscard]] bool awaits_release() const { return !loans_.empty(); }
  [[nodiscard]] bool awaits_delivery() const { return !deliveries_.empty(); }
  // Returns true if a call may depend on this process reading from the peer. If none does, a link
  // for which reading is costly can wait until its descriptor is ready.
  [[nodiscard]] bool needs_reading() const;

  const ProcessId id;
  Link* link = nullptr;  // null until the link is attached, and after it has closed
  bool closed = false;
  std::string why_closed;

 private:
  // A payload that the link has borrowed.
  struct Loan {
    Ticket ticket;
    Waiter waiter;
  };

  bool give_turns();
  void activate() {
    if (link != nullptr) engine_.activate(*link);
  }

  Router& router_;
  Engine& engine_;
  std::size_t interest_ = 0;
  Link::Traits traits_{};
  Ticket last_ticket_ = 0;
  Ticket last_acknowledged_ = 0;
  Fifo<Channel*> senders_;
  std::vector<Loan> loans_;  // oldest first
  std::multimap<Ticket, Waiter> deliveries_;
};

}  // namespace sennit
