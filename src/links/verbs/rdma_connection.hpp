// A session's connection over a queue pair.
#pragma once

#include <future>
#include <thread>

#include "base/fifo.hpp"
#include "links/network/connection.hpp"
#include "links/verbs/queue_pair.hpp"

namespace sennit::verbs {

// What one end tells the other, over TCP, in order to connect.
struct Endpoint {
  static auto fields(auto& self) { return std::tie(self.pair, self.ring); }

  QueuePairAddress pair;
  RemoteMemory ring;
};

// What becomes of a connection. It outlives the connection, for whoever has made that.
struct History {
  std::uint64_t id = 0;
  std::string port;        // this end's
  std::string remote;      // the other end's port and address
  bool has_heard = false;  // from the other end
  bool is_proven = false;  // it has carried checked data both ways
  std::uint64_t bytes_sent = 0;
  std::optional<network::Fault::Kind> fault;  // set once it takes no more frames
  std::string reason;                         // for that, if the kind does not say all
  bool is_own_fault = false;                  // as opposed to its having been given up
};

// Each end has a ring, into which the other writes records. A record is a header, and then either a
// short payload or the place of a long one. The receiver reads a long payload from there into a
// block of its arena, which stays registered. The sender lends a block of its own, or the caller's
// memory where registering that for one frame pays.
//
// A write's bytes may land in any order, so the receiver never looks beyond the position that the
// write's immediate gives. The same kind of write, with no bytes, returns the positions that have
// been consumed. That frees the ring, and the long payloads before that position.
//
// A connection that fails ends its queue pair, and nothing else. The session sends again.
class RdmaConnection final : public network::Connection {
 public:
  // Payloads up to this size go through the ring. It covers the sends that need no receive.
  static constexpr std::size_t kLargestInRing = 64 << 10;

  RdmaConnection(std::shared_ptr<Fabric> fabric, const Port& port, std::uint64_t id);
  ~RdmaConnection() override;
  RdmaConnection(const RdmaConnection&) = delete;
  RdmaConnection& operator=(const RdmaConnection&) = delete;

  [[nodiscard]] Endpoint endpoint() const;
  // Starts to connect, on a thread of its own: for RoCE the kernel looks for the other end's
  // Ethernet address, which can take a second. The end that `is_last` knows that the other has
  // connected.
  void start_connecting(const Endpoint& other, bool is_last);
  // Returns false while that goes on, and throws if it has failed. Once it has returned true, the
  // connection belongs in a session. Each end then sends a trial, the last one first, and becomes
  // sound once the other has checked that.
  bool finish_connecting();
  // Destroying it would wait while this is true.
  [[nodiscard]] bool is_connecting() const {
    return connected_.valid() && connected_.wait_for(0s) != std::future_status::ready;
  }
  [[nodiscard]] std::shared_ptr<const History> history() const { return history_; }

  [[nodiscard]] int descriptor() const override { return pair_.descriptor(); }
  [[nodiscard]] bool is_sound() const override { return history_->is_proven && !is_ending(); }
  bool check_silence() override;
  void give_up(network::Fault::Kind why) override { end(why, {}); }
  void drop_blocks() override;
  [[nodiscard]] std::string describe() const override;

  bool borrows(ConstBytes payload) override;
  void reserve(std::size_t /*length*/) override { outgoing_.make_room(); }
  Position append(network::Header header, const network::HeldBytes& payload) override;
  void replace(ConstBytes old, const network::HeldBytes& copy) override;
  bool give_back(Position end) override;
  bool write() noexcept override { return advance(true); }
  bool has_room_for(std::size_t length) override;
  [[nodiscard]] bool has_backlog() const override {
    return is_blocked() || in_ring_ < outgoing_.size() || owes_credit();
  }
  [[nodiscard]] bool is_blocked() const override {
    return is_full_ || reads_consumed_ < reads_posted_ || is_ending();
  }
  [[nodiscard]] Position sent() const override { return sent_; }
  [[nodiscard]] Position acknowledged() const override { return written_; }
  [[nodiscard]] Position delivered(bool /*is_long*/) const override { return written_; }

  void note_readable() override;
  bool read(std::byte* /*payload*/) override;
  const network::Header* next_header() override;
  const std::byte* buffered_payload() override;
  [[nodiscard]] bool fits_buffer(const network::Header& header) const override {
    return header.frame.length <= kLargestInRing;
  }
  BlockRef skip_buffered() override;

 private:
  // Counts the bytes of a ring's records from their start.
  using RingPosition = std::uint64_t;

  struct Outgoing {
    network::Header header;
    network::HeldBytes payload;
    Position end = 0;
    RingPosition ring_end = 0;    // once its record is in the ring
    Registration registration{};  // while its payload is lent
  };
  struct Arrival {
    network::Header header;
    RingPosition start = 0;
    BlockRef block{};  // for a long payload
    Registration registration{};
  };

  [[nodiscard]] bool is_ending() const { return fault || history_->fault; }
  void end(network::Fault::Kind kind, std::string reason) noexcept;
  void end_for(const std::exception& error) noexcept;
  void start_trial();
  bool advance(bool sends) noexcept;
  bool take_completions();
  void take_immediate(std::uint32_t immediate);
  void retire_delivered();
  void check_trials();

  bool post_records();
  void post_filled();
  RemoteMemory lend(Outgoing& frame);
  [[nodiscard]] bool owes_credit() const;

  bool take_records();

  // The queue pair comes after these, so that it is destroyed before the memory that it uses.
  std::shared_ptr<Fabric> fabric_;
  std::shared_ptr<void> ticket_;
  std::shared_ptr<Adapter> adapter_;
  std::shared_ptr<History> history_;
  Mapping rings_;  // the one that is written to, and then the copy of the other end's
  Registration rings_registration_;
  RemoteMemory other_ring_;
  Position trial_end_ = 0;
  std::optional<std::uint64_t> last_progress_;
  Instant stalled_since_{};

  // Sending. The first `in_ring_` of `outgoing_` have their records in the ring.
  Fifo<Outgoing> outgoing_;
  std::size_t in_ring_ = 0;
  int lent_ = 0;
  Position sent_ = 0;
  RingPosition filled_ = 0;
  RingPosition posted_ = 0;
  RingPosition landed_ = 0;
  RingPosition freed_ = 0;
  bool is_full_ = false;  // the last write left frames waiting

  // Receiving.
  Fifo<Arrival> arrivals_;
  RingPosition arrived_ = 0;
  RingPosition scanned_ = 0;
  RingPosition consumed_ = 0;
  RingPosition credited_ = 0;
  bool is_credit_urgent_ = false;
  std::uint64_t reads_posted_ = 0;
  std::uint64_t reads_done_ = 0;
  std::uint64_t reads_consumed_ = 0;

  QueuePair pair_;
  bool is_last_ = false;
  std::future<void> connected_;
  std::thread connector_;  // uses only `pair_`
};

}  // namespace sennit::verbs
