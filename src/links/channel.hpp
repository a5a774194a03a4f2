// One lane between this rank and one other: ordered messages, checked labels and flow control.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "base/fifo.hpp"
#include "links/peer.hpp"
#include "links/transfers.hpp"

namespace sennit {

// A sender may be this many bytes, plus one frame, ahead of what its receiver has consumed. That
// bounds what a receiver must store, so it can always take arriving frames off the link, and a
// stalled group holds up no other. A receiver that has posted a long receive grants up to
// Link::Traits::depth more, to keep the link full.
inline constexpr std::int64_t kBaseCredit = 1 << 20;

// The least credit that a data frame costs. This limits how many calls a sender can run ahead, so
// that the sender's journal still holds the call that its receiver has reached.
inline constexpr std::int64_t kLeastDataCost = 4096;

// The n-th message sent is the n-th received. A message's buffer belongs to the channel until its
// Transfers stop counting the message, or the channel is closed. They count a sent message while it
// is queued here, and while the link borrows any part of it.
class Channel : public Chained<Channel> {
 public:
  // For each lane, the channels whose last frame may not have been delivered.
  using Unconfirmed = std::array<Chain<Channel>, kLanes>;

  struct Self {
    int rank;
    std::uint32_t group_handle;
    Unconfirmed* unconfirmed;
  };

  // A message to send. `data` and `left` advance as its frames go.
  struct Outgoing {
    const std::byte* data = nullptr;
    std::size_t left = 0;
    std::uint64_t label = 0;
    Transfers* transfers = nullptr;
    BlockRef holder{};  // the block that holds `data`, if any
    FrameKind kind = FrameKind::data;
    bool in_one_frame = true;
    bool awaits_delivery = false;  // if true, `transfers` counts the message until it is delivered
  };

  // A posted receive. `data` and `left` advance as its frames arrive.
  struct Incoming {
    std::byte* data = nullptr;
    std::size_t left = 0;
    std::uint64_t label = 0;
    Transfers* transfers = nullptr;
    // If this is set, it replaces `data`, and gets the block that holds a one-frame message.
    BlockRef* slot = nullptr;
    bool past_cache = false;
  };

  Channel(Router& router, Peer& peer, int rank, Self self, Lane lane);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { close(); }

  void set_group_handle(std::uint32_t group_handle) { header_.group_handle = group_handle; }
  [[nodiscard]] Peer& peer() const { return peer_; }

  void send(Outgoing message);
  void receive(const Incoming& message);
  // Announces about `bytes` of receives that will be posted piece by piece, so that the sender gets
  // credit for them early.
  void expect(std::size_t bytes) {
    expected_ = std::max<std::int64_t>(expected_, 0) + static_cast<std::int64_t>(bytes);
  }
  // Returns true if every frame that this channel has sent would arrive even if this process ended
  // now. No call may complete before that holds.
  bool confirm_delivery() { return !is_unconfirmed_ || check_delivery(); }
  // If confirm_delivery() is false, adds a send to `transfers` that ends when those frames have
  // been delivered.
  void await_delivery(Transfers& transfers);
  // Drops all pending messages, and all frames that arrive later. Cancels the link's loans, so that
  // no buffer of this channel's is in use on return.
  void close();

  // The next three functions serve inline calls, which post no messages.

  // Sends one frame and returns true, if there is room and credit now. Never lends `payload`.
  bool try_send(FrameKind kind, std::uint64_t label, ConstBytes payload);
  // Spins for up to a few microseconds until the next frame is the one described, and returns its
  // payload in place. The frame is not consumed until pop_awaited().
  std::optional<const std::byte*> await_briefly(FrameKind kind, std::uint64_t label,
                                                std::size_t length);
  void pop_awaited();

  [[nodiscard]] bool awaits_data() const { return !incoming_.empty(); }
  [[nodiscard]] bool awaits_room() const { return !outgoing_.empty() || completions_due_ > 0; }
  // These count frames other than `credit` and `origin`. The watch compares the counts of the two
  // ends to tell whether all that a departed rank sent has arrived.
  [[nodiscard]] std::uint64_t frames_sent() const { return frames_sent_; }
  [[nodiscard]] std::uint64_t frames_received() const { return frames_received_; }

  // An eager send takes credit when it is posted, and the receiver returns the credit when it
  // matches the message. take_credit() returns false if there is none.
  bool take_credit(std::size_t length);
  void return_credit(std::size_t length);

  // For GroupChannels, which calls admit() for each arriving frame. That applies the frame's credit
  // and origin, and returns true if the frame must also be passed to deliver() or to the Matcher.
  [[nodiscard]] std::byte* destination(const Frame& frame);
  bool admit(const Frame& frame);
  void deliver(const Frame& frame, const std::byte* payload, BlockRef& holder);

  // For the Peer. Sends at most one frame, and returns true if it sent one.
  bool take_turn();
  // Ends one wait for the release or the delivery of a frame.
  void complete(Transfers& transfers) {
    --completions_due_;
    note_traffic(transfers);
    transfers.finish_one(transfers.sending);
  }

 private:
  // A data frame that arrived before its receive was posted.
  struct Arrival {
    std::uint64_t label = 0;
    Origin origin;
    BlockRef block_ref;
  };

  bool transmit(Outgoing& message);
  Sent transmit(FrameKind kind, std::uint64_t label, std::size_t length, const Payload& payload);
  bool transmit_header(FrameKind kind, std::uint64_t label = 0) {
    return transmit(kind, label, 0, {}) != Sent::no_room;
  }
  void note_traffic(Transfers& transfers) const {
    if (peer_.traits().crosses_network) transfers.heard.last_remote = rank_;
  }
  // Records that a frame has shown the other rank to be in the call of `transfers`.
  void note_heard(Transfers& transfers) {
    const std::uint64_t serial = transfers.heard.serial;
    if (std::exchange(heard_serial_, serial) != serial) transfers.hear(rank_);
    note_traffic(transfers);
  }
  void note_sent(Sent sent);
  void expect_completion(Transfers& transfers);
  [[gnu::noinline]] bool check_delivery();
  void set_unconfirmed(bool is_unconfirmed);
  void wait_for_turn();
  [[nodiscard]] static bool fits(const Incoming& message, std::uint64_t label, std::size_t length);
  static void copy_out(const Incoming& message, ConstBytes payload, const BlockRef& holder);
  bool consume(std::uint64_t label, Origin origin, ConstBytes payload, BlockRef& holder);
  void account_for(std::int64_t cost);
  [[nodiscard]] std::int64_t window() const;
  [[nodiscard]] bool owes_credit() const { return 2 * (granted_ - consumed_) <= window(); }

  Router& router_;
  Peer& peer_;
  Frame header_{};
  std::uint32_t own_handle_;
  int rank_;
  bool closed_ = false;
  bool in_line_ = false;  // this channel is in the Peer's queue of senders

  // `sent_` is the credit spent so far, and `allowed_` is the total that the receiver has granted.
  Fifo<Outgoing> outgoing_;
  std::int64_t sent_ = 0;
  std::int64_t allowed_ = kBaseCredit;
  std::uint64_t frames_sent_ = 0;
  Origin origin_sent_;
  Ticket last_ticket_ = 0;  // of the last frame that the link did not deliver at once
  Chain<Channel>& unconfirmed_;
  bool is_unconfirmed_ = false;  // this channel is in `unconfirmed_`
  int completions_due_ = 0;  // the releases and deliveries that this channel awaits from the Peer

  // In credit, `received_` has arrived, `consumed_` has been given to receives, `granted_` has been
  // allowed to the sender, and `expected_` has been announced and is still to come.
  Fifo<Incoming> incoming_;
  Fifo<Arrival> arrivals_;
  std::int64_t received_ = 0;
  std::int64_t consumed_ = 0;
  std::int64_t granted_ = kBaseCredit;
  std::int64_t expected_ = 0;
  std::size_t front_received_ = 0;  // the bytes of incoming_.front() that have arrived
  std::uint64_t frames_received_ = 0;
  Origin origin_received_;
  std::uint64_t heard_serial_ = 0;
};

}  // namespace sennit
