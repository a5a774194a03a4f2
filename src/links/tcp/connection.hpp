// One socket of a session.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "links/tcp/backlog.hpp"
#include "links/tcp/header.hpp"
#include "links/tcp/rate_meter.hpp"
#include "net/address.hpp"
#include "net/stream.hpp"

namespace sennit::tcp {

// The two addresses of a connection. Both are zero for a Unix socket.
struct Path {
  static Path of(const Descriptor& socket) {
    return {SocketAddress::local_end(socket.get()).ip(),
            SocketAddress::remote_end(socket.get()).ip()};
  }

  bool operator==(const Path&) const = default;
  [[nodiscard]] bool is_tcp() const { return own != Ip{}; }
  [[nodiscard]] bool is_within_host() const { return own == remote; }

  Ip own;
  Ip remote;
};

// Why a connection is of no more use.
struct Fault {
  enum class Kind : std::uint8_t {
    closed,    // It was closed in good order, as when its process ends.
    reset,     // The network or the other end broke it off.
    silent,    // The other host has stopped acknowledging.
    damaged,   // A checksum was wrong.
    replaced,  // One end has chosen another connection.
  };

  Kind kind = Kind::reset;
  int error = 0;  // an errno value, if one says more
};

// "it was reset", for example.
std::string describe(const Fault& fault);

// Payloads up to this size are copied, and gathered into one write. Copying this much costs about a
// tenth of the system call that it may save.
inline constexpr std::size_t kLargestGathered = 8 << 10;

// A connection writes and reads headers and payloads, and checks their checksums. What the frames
// mean, and their order, is for the Session.
class Connection {
 public:
  // A position counts the bytes of the outgoing stream from its start.
  using Position = std::uint64_t;

  // Both ends must give the same `id`, which is not zero.
  Connection(Stream connected, std::uint64_t id, const Path& path);

  [[nodiscard]] int descriptor() const { return stream.socket().get(); }
  [[nodiscard]] bool is_sound() const { return !fault && !is_silent_; }
  [[nodiscard]] bool is_silent() const { return is_silent_; }
  // Looks at whether the other host still acknowledges, and returns true if it owes anything. A
  // connection that is found silent becomes sound again if the host answers after all.
  bool check_silence();
  // How long the other host, as opposed to its process, has failed to answer.
  [[nodiscard]] Duration silence() const;
  // Returns zero if the kernel has measured none.
  [[nodiscard]] Duration shortest_round_trip() const;

  // Returns true if no packet is on its way. Then any unsent bytes wait for the peer to read.
  [[nodiscard]] bool waits_for_receiver() const;

  // Writing.

  // After this, append() cannot throw for a payload of that size.
  void reserve(std::size_t length) {
    backlog_.reserve(sizeof(Header) + (length <= kLargestGathered ? length : 0));
  }
  // Returns the position of the payload's end.
  Position append(Header header, const HeldBytes& payload);
  // As in Backlog.
  void replace(ConstBytes old, const HeldBytes& copy) { backlog_.replace(old, copy); }
  // Writes as much as the kernel accepts, and returns true if that was anything.
  bool write();
  // Returns true if a payload of this size would be written without long delay.
  bool has_room_for(std::size_t length);
  [[nodiscard]] bool has_backlog() const {
    return write_error_ == 0 && (!backlog_.empty() || stream.has_unsent());
  }
  // Returns true if the last write left a backlog, or failed.
  [[nodiscard]] bool is_blocked() const { return is_full_ || write_error_ != 0; }
  [[nodiscard]] bool lacks_memory() const { return short_since_.has_value(); }
  // Throws if writing has failed through this process's own fault.
  void check_writes() const;
  [[nodiscard]] Position taken() const { return taken_; }
  [[nodiscard]] Position written() const { return written_; }
  // The ends of what has left this host, and of what the other host has acknowledged. Each takes a
  // system call.
  [[nodiscard]] Position sent() const;
  [[nodiscard]] Position acknowledged() const;

  // Reading. Any of these may set `fault`.

  // Reads once, and returns true unless there was nothing. If a header has been taken, `payload` is
  // where all of its payload goes.
  bool read(std::byte* payload);
  // Returns the next header, if it has arrived and is intact.
  const Header* next_header();
  // Returns that header's payload, if all of it lies in the read buffer and is intact.
  const std::byte* buffered_payload();
  // Returns true if that header's payload will come to lie whole in the read buffer.
  [[nodiscard]] bool fits_buffer(const Header& header) const {
    return sizeof header + header.frame.length <= buffer_.size();
  }
  // Consumes the header and the payload that those two have returned.
  void skip_buffered();
  // Consumes that header alone, and moves what has arrived of its payload to `payload`.
  void take_header(std::byte* payload);
  // The header that has been taken, until its payload is finished.
  [[nodiscard]] const std::optional<Header>& arriving() const { return arriving_; }
  // Returns that header, if all of its payload has now arrived and is intact.
  std::optional<Header> finish_payload();

  // Lets go of all blocks. The connection must not be used afterwards.
  void drop_blocks();

  Stream stream;
  const std::uint64_t id;
  const Path path;
  Instant made_at = Clock::now();
  std::optional<Fault> fault;
  bool may_have_input = true;        // false once a read has emptied the socket, until it signals
  bool is_watched_for_room = false;  // for whoever polls the descriptor
  BlockRef block;                    // takes the arriving payload, unless a posted receive does

  // For choosing among several connections.
  RateMeter meter;
  Position long_end = 0;  // the end of the last long payload
  Instant next_trial{};
  Duration trial_pause{};

 private:
  // A wait that has been seen to make no progress.
  struct Stall {
    // Returns for how long it has lasted.
    Duration observe(bool is_waiting, std::uint64_t progress, Instant now);

    std::optional<Instant> since;
    std::uint64_t last_progress = 0;
  };

  [[nodiscard]] Bytes buffered() { return std::span(buffer_).subspan(start_, end_ - start_); }
  [[nodiscard]] std::uint32_t seed(std::uint32_t count) const {
    return static_cast<std::uint32_t>(id) + count;
  }
  void note_write_error(int error);
  void end_with(int error);

  Backlog backlog_;
  Position taken_ = 0;
  Position written_ = 0;
  std::uint32_t headers_written_ = 0;
  bool is_full_ = false;                // the last write left a backlog
  int write_error_ = 0;                 // once this is set, nothing more is written
  std::optional<Instant> short_since_;  // set while the kernel has no memory for writes

  Stall unacknowledged_;
  Stall incomplete_;  // a TLS record
  bool is_silent_ = false;

  std::vector<std::byte> buffer_;  // the bytes in [start_, end_) have been read and not consumed
  std::size_t start_ = 0;
  std::size_t end_ = 0;
  std::uint64_t bytes_read_ = 0;
  std::uint32_t headers_read_ = 0;
  std::optional<Header> next_;  // the header at `start_`, once it has been checked
  std::optional<Header> arriving_;
  std::size_t arrived_ = 0;  // how many bytes of its payload have been read
  std::uint32_t arrived_sum_ = 0;
};

}  // namespace sennit::tcp
