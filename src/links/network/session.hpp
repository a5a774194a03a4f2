// Frames to and from one process, exactly once and in order, over connections that come and go.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "links/link.hpp"
#include "links/network/socket_connection.hpp"

namespace sennit::network {

// The most that a sender keeps for sending again. It bounds what a receiver keeps out of order too.
inline constexpr std::size_t kWindow = std::size_t{16} << 20;
inline constexpr std::size_t kMostConnections = 32;
// Payloads of at least this size are shared out among the connections.
inline constexpr std::size_t kLongFrame = 64 << 10;

// A session numbers the frames that it sends, and keeps each until the other end has acknowledged
// it. When a connection fails, its frames are sent again on another, and the receiver drops those
// that it has had. Acknowledgements travel in the headers of the other direction's frames, and
// alone only if much is owed.
//
// A short payload is copied at once. A long one is borrowed, and copied only if it is still
// unacknowledged when there is nothing else to do, so no call waits for an acknowledgement.
//
// A session may have RDMA connections beside its sockets. Those that are sound carry all its
// frames. Only a socket shows that its process has ended, so they are given up with the last
// socket.
//
// A session makes no connections: the Healer sees that it gets them. Data links and control
// connections are both sessions. Every function needs the engine's lock.
class Session {
 public:
  // None of these may destroy the session.
  class Owner {
   public:
    // Returns a block of `size` bytes, or an empty BlockRef for a size of zero.
    virtual BlockRef lease(std::size_t size) = 0;
    // These two are as in Peer. received() may call send().
    virtual std::byte* destination(const Frame& /*frame*/) { return nullptr; }
    virtual void received(const Frame& frame, const std::byte* payload, BlockRef& block) = 0;
    // A borrowed payload is no longer in use.
    virtual void released(Number /*number*/) {}
    // The owner calls receive() when a connection's descriptor is readable, between these two.
    virtual void on_added(Connection& connection) = 0;
    virtual void on_removed(Connection& connection) noexcept = 0;
    // There is work for flush() or for transmit().
    virtual void on_output(bool needs_transmit) noexcept = 0;

   protected:
    ~Owner() = default;
  };

  // What has become of a path that has had a connection.
  struct PathHistory {
    // Returns true if its last fault suggests that other paths are better.
    [[nodiscard]] bool is_suspect() const {
      return fault.kind == Fault::Kind::silent || was_short_lived;
    }

    Path path;
    bool was_dialled = false;
    Fault fault{};  // the last, if it has had any
    Instant failed_at{};
    bool was_short_lived = false;
    std::uint64_t bytes_sent = 0;  // by its connections that are gone
    std::uint64_t checksum_failures = 0;
  };

  // The ids of connections that an end has given up, or would give up for a new one.
  using GivenUp = std::array<std::uint64_t, 8>;

  // Both ends must give the same `id`.
  Session(Owner& owner, std::uint64_t id) : id(id), owner_(owner) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() = default;

  // Sending (session_send.cpp).

  // As in Link. The frame's number is sent() afterwards.
  Sent send(const Frame& frame, const Payload& payload);
  // Copies the payload of a frame if it is borrowed, and does not report its release.
  void stop_borrowing(Number number);
  // Copies and releases the newest borrowed payload, whose acknowledgement is the furthest off.
  // Returns false if there is none.
  bool release_newest();
  // Writes gathered frames, and any acknowledgement that is due. Returns true if bytes were
  // written.
  bool flush() noexcept;
  // Like flush(), but also sends lost frames again. Throws if writing has failed locally.
  bool transmit();
  // Returns true if transmit() has work, now or once a socket has room.
  [[nodiscard]] bool has_backlog() const;
  // Unlike has_backlog(), this leaves out padding, for which nothing must wait.
  [[nodiscard]] bool has_unwritten_frames() const;
  // Returns true unless send() may be refusing frames until earlier ones are acknowledged.
  [[nodiscard]] bool has_window() const { return kept_cost_ + 2 * kMaxPayload <= kWindow; }
  // Returns true if send() is refusing long frames until receive() has looked for acknowledgements.
  [[nodiscard]] bool is_look_due() const { return is_look_due_; }
  // Returns the last frame up to which all would arrive if this process ended now.
  Number delivered();
  // Returns a number that grows whenever delivered() finds that bytes have moved.
  [[nodiscard]] std::uint64_t progress() const { return progress_; }
  [[nodiscard]] Number sent() const { return acknowledged_ + kept_.size(); }
  [[nodiscard]] Number acknowledged() const { return acknowledged_; }
  // Acknowledges all that has arrived, and asks the other end to do the same.
  void settle();
  // Returns true if the other end has acknowledged all that was sent before settle(). If it does
  // not answer for a second, as when it is frozen, its host's word is taken.
  [[nodiscard]] bool is_settled() const;

  // Receiving (session_receive.cpp).

  // Reads once at most, and hands over one frame at most, so that a call can post its next receive
  // before the next frame's destination is chosen. Returns true if there was any work. Unless the
  // input `is_awaited`, only sockets that have signalled are read.
  bool receive(bool is_awaited);
  void note_readable();
  // These two are as in Link.
  const Link::Front* peek();
  Frame pop();
  [[nodiscard]] Number received() const { return received_; }

  // Connections (session.cpp).

  // Takes a connection on which the handshake has ended, and gives up any that are silent.
  void add(Stream stream, std::uint64_t connection_id, const Path& path, bool was_dialled);
  // Takes an RDMA connection. It is read at once, and is given frames once it is sound.
  void add(std::unique_ptr<Connection> connection);
  void give_up(std::uint64_t connection_id);
  // Sends a few bytes to the other end's Healer. They are lost if the socket is.
  void send_note(std::string_view note);
  std::vector<std::string> take_notes() { return std::exchange(notes_, {}); }
  // Looks for silent connections, and gives them up. A last one is kept, since
  // its path may come back while no new connection can be made. Returns true if any of the other
  // host's acknowledgements are outstanding.
  bool check_connections();
  // If a connection has fallen far behind while another is idle, has its frames sent again on the
  // others. Whichever copy comes first is used.
  void rescue_late_frames();
  [[nodiscard]] GivenUp given_up() const;
  // Gives up those connections too.
  void give_up(const GivenUp& ids);
  void give_up(const Ip& remote);
  // Resets all connections, and lets go of all blocks.
  void close();
  void drop_blocks();

  // The connection that carries short frames, or null if there is none.
  [[nodiscard]] Connection* lead() const { return rdma_lead_ != nullptr ? rdma_lead_ : primary_; }
  // Returns true if the sockets have gone, and what other connections have brought is still unread.
  [[nodiscard]] bool is_draining() const { return sockets_.empty() && !connections_.empty(); }

  // The rest concerns sockets alone.

  [[nodiscard]] const std::vector<SocketConnection*>& sockets() const { return sockets_; }
  // The best of them, or null if there is none.
  [[nodiscard]] const SocketConnection* primary() const { return primary_; }
  [[nodiscard]] bool is_sound() const { return primary_ != nullptr && !primary_->is_silent(); }
  // The primary connection's path, or else the last that has failed. There must have been one.
  [[nodiscard]] Path current_path() const {
    return primary_ != nullptr ? primary_->path : paths_[last_failed_.value_or(0)].path;
  }
  [[nodiscard]] std::size_t count_on(const Path& path) const;
  [[nodiscard]] bool has_used(const Ip& remote) const {
    return std::ranges::any_of(paths_,
                               [&](const auto& used) { return used.path.remote == remote; });
  }
  // In the order of first use.
  [[nodiscard]] const std::vector<PathHistory>& paths() const { return paths_; }
  // The path that has failed last, or null.
  [[nodiscard]] const PathHistory* last_failed() const {
    return last_failed_ ? &paths_[*last_failed_] : nullptr;
  }
  // When the other end first showed that it has this session.
  [[nodiscard]] const std::optional<Instant>& confirmed_at() const { return confirmed_at_; }
  [[nodiscard]] bool is_encrypted() const { return is_encrypted_; }
  [[nodiscard]] std::uint64_t reconnections() const { return reconnections_; }
  [[nodiscard]] bool is_carrying_long_frames() const {
    return std::ranges::any_of(sockets_, [](const auto& one) { return one->meter.is_busy(); });
  }
  // Returns true once this end has sent enough long frames for further paths to be worth having.
  [[nodiscard]] bool carries_bulk() const { return long_bytes_ >= 2 * kMaxPayload; }
  [[nodiscard]] bool has_received_bulk() const { return received_bytes_ >= 16 * kMaxPayload; }

  const std::uint64_t id;
  // Set while there is evidence that the other process has gone, until a connection is added.
  bool is_abandoned = false;
  // Called when the session needs the Healer, as when a connection has been lost or carries_bulk()
  // becomes true. It must not throw, nor use the session.
  std::function<void()> on_change = [] {};

 private:
  // A frame that has been sent and not acknowledged.
  struct Kept {
    [[nodiscard]] bool is_borrowed() const { return !payload.block && !payload.bytes.empty(); }

    Frame frame{};
    std::uint32_t payload_sum = 0;
    bool needs_tcp_ack = false;  // it counts as delivered only once the other host has it
    HeldBytes payload;
    Connection* carrier = nullptr;  // null if it has to be sent again
    Connection::Position end = 0;   // on its carrier; zero if it left on one that has gone
  };
  // A frame that has arrived before an earlier one.
  struct Early {
    Frame frame;
    BlockRef payload;
  };

  // What keeping a frame counts toward kWindow.
  static std::size_t cost_of(const Frame& frame) { return frame.length + 256; }

  Header header_for(const Frame& frame, Number number, std::uint32_t payload_sum);
  void put_on(Connection& connection, Kept& kept, Number number);
  void copy_payload(Kept& kept);
  bool release(std::size_t index);
  void resend();
  void acknowledge_if_due();
  void tell_of_given_up();
  void note_acknowledged(Number number);
  [[nodiscard]] bool owes_acknowledgement() const;
  bool write(Connection& connection);

  // Striping (session_stripe.cpp).
  Connection& connection_for(std::size_t length);
  [[nodiscard]] bool is_striped(std::size_t length) const;
  Connection& choose(std::size_t length);
  static Connection::Position measure(Connection& connection);
  void try_if_due(Connection& connection);
  void take_frames_off(Connection& connection, Connection::Position delivered);

  bool parse_any();
  bool parse(Connection& connection, bool takes_early);
  void note_header(const Header& header);
  void accept(const Header& header, const std::byte* payload, BlockRef& block);
  BlockRef skip(Connection& connection, const Frame& frame);
  void count_received(const Frame& frame);
  void hasten_tcp_ack(Connection& connection, const Frame& frame);
  std::byte* target(Connection& connection, const Header& header);
  bool read_any(bool is_awaited);
  bool read(Connection& connection);

  PathHistory& history_of(const Path& path);
  bool remove_failed();
  void remove(Connection& connection, Fault fault);
  void note_loss(SocketConnection& socket, Fault fault);
  void choose_primary();
  void choose_rdma_lead();

  Owner& owner_;
  std::vector<std::unique_ptr<Connection>> connections_;
  std::vector<SocketConnection*> sockets_;
  SocketConnection* primary_ = nullptr;
  Connection* rdma_lead_ = nullptr;
  std::size_t sound_rdma_ = 0;  // how many RDMA connections were sound at the last transmit()
  std::vector<std::string> notes_;
  std::vector<PathHistory> paths_;
  std::optional<std::size_t> last_failed_;
  GivenUp given_up_{};  // newest first
  bool must_tell_of_given_up_ = false;
  std::optional<Instant> confirmed_at_;
  bool is_encrypted_ = false;
  std::uint64_t reconnections_ = 0;
  std::uint64_t unreplaced_ = 0;  // lost connections for which no new one has come

  // Sending. kept_[i] is frame acknowledged_ + 1 + i.
  Fifo<Kept> kept_;
  std::size_t kept_cost_ = 0;
  Number acknowledged_ = 0;
  Number delivered_ = 0;
  std::uint64_t progress_ = 0;
  bool has_lost_frames_ = false;
  bool has_looked_ = false;  // for acknowledgements, since the last long frame
  bool is_look_due_ = false;
  bool sent_long_frame_ = false;  // the last data frame sent was long
  std::uint64_t long_bytes_ = 0;
  Number settling_ = 0;  // the last frame that was sent before settle()
  bool must_ask_ = false;
  Instant waiting_since_{};  // for the acknowledgement of `settling_`

  // Receiving.
  Number received_ = 0;
  std::uint64_t received_bytes_ = 0;
  Number told_ = 0;         // the last acknowledgement that was sent
  Number wanted_ = 0;       // an acknowledgement that is due as soon as it is true
  std::size_t untold_ = 0;  // the cost of the frames received since `told_`
  std::map<Number, Early> early_;
  std::size_t early_cost_ = 0;
  Connection* recent_ = nullptr;  // the connection that last had input
  Connection* direct_ =
      nullptr;  // the one that is reading the next frame into its receive's buffer
  std::size_t reads_ = 0;
  bool received_long_frame_ = false;  // the last data frame received was long
  Link::Front front_{};
};

}  // namespace sennit::network
