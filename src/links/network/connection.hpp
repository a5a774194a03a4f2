// One of the ways by which a session's frames travel: a socket, or an RDMA queue pair.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "links/block_ref.hpp"
#include "links/network/header.hpp"
#include "links/network/rate_meter.hpp"

namespace sennit::network {

// Bytes that lie in a block, or that have no block and are borrowed from a caller.
struct HeldBytes {
  ConstBytes bytes;
  BlockRef block;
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
  // A position counts the bytes of the outgoing headers and payloads from their start.
  using Position = std::uint64_t;

  // Both ends must give the same `id`, which is not zero.
  Connection(std::uint64_t id, bool is_socket) : id(id), is_socket(is_socket) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  virtual ~Connection() = default;

  // Input makes it readable.
  [[nodiscard]] virtual int descriptor() const = 0;
  // Returns true if it should be given frames.
  [[nodiscard]] virtual bool is_sound() const = 0;
  // Looks at whether the other host still answers, and returns true if it owes anything.
  virtual bool check_silence() = 0;
  // Sets `fault`, at once or when what has arrived has been read.
  virtual void give_up(Fault::Kind why) = 0;
  // Lets go of all blocks. The connection must not be used afterwards.
  virtual void drop_blocks() = 0;
  // Returns a phrase such as "TCP from ... to ...".
  [[nodiscard]] virtual std::string describe() const = 0;

  // Writing.

  // Returns true if sending a caller's bytes from where they lie is quicker than copying them.
  virtual bool borrows(ConstBytes payload) = 0;
  // After this, append() cannot throw for a payload of that size.
  virtual void reserve(std::size_t length) = 0;
  // Returns the position of the payload's end.
  virtual Position append(Header header, const HeldBytes& payload) = 0;
  // Stops using the borrowed bytes `old`, of which `copy` is a copy.
  virtual void replace(ConstBytes old, const HeldBytes& copy) = 0;
  // Stops using the borrowed payload that ends at `end`, which the other end says that it has.
  // Returns false if that cannot be true.
  virtual bool give_back(Position end) = 0;
  // Writes as much as it can, and returns true if there was any work.
  virtual bool write() noexcept = 0;
  // Returns true if a payload of this size would be written without long delay.
  virtual bool has_room_for(std::size_t length) = 0;
  [[nodiscard]] virtual bool has_backlog() const = 0;
  // Returns true if it has work that another write() at once would not finish.
  [[nodiscard]] virtual bool is_blocked() const = 0;
  // Throws if writing has failed through this process's own fault.
  virtual void check_writes() const {}
  [[nodiscard]] Position taken() const { return taken_; }
  // The end of the payloads that the connection no longer needs.
  [[nodiscard]] Position written() const { return written_; }
  // The ends of what has left this host, and of what the other host has acknowledged. Each may take
  // a system call.
  [[nodiscard]] virtual Position sent() const = 0;
  [[nodiscard]] virtual Position acknowledged() const = 0;
  // The end of what would arrive if this process ended now. Session::delivered() explains
  // `is_long`.
  [[nodiscard]] virtual Position delivered(bool is_long) const = 0;

  // Reading. Any of these may set `fault`.

  virtual void note_readable() { may_have_input = true; }
  // Reads once, and returns true unless there was nothing. If a header has been taken, `payload` is
  // where all of its payload goes.
  virtual bool read(std::byte* payload) = 0;
  // Returns the next header, if it has arrived and is intact.
  virtual const Header* next_header() = 0;
  // Returns that header's payload, if all of it lies in the connection's memory and is intact.
  virtual const std::byte* buffered_payload() = 0;
  // Returns true if that header's payload will come to lie there whole, and in no block.
  [[nodiscard]] virtual bool fits_buffer(const Header& header) const = 0;
  // Consumes the header and the payload that those two have returned, and returns the payload's
  // block if it has one. Otherwise the payload is valid until the next read() or skip_buffered().
  virtual BlockRef skip_buffered() = 0;
  // Makes the other end learn soon that a long frame has arrived.
  virtual void hasten_acknowledgement() {}

  // These three are for a connection that shows a header before its payload has come.

  // Consumes that header alone, and moves what has arrived of its payload to `payload`.
  virtual void take_header(std::byte* /*payload*/) {}
  // The header that has been taken, until its payload is finished.
  [[nodiscard]] const std::optional<Header>& arriving() const { return arriving_; }
  // Returns that header, if all of its payload has now arrived and is intact.
  virtual std::optional<Header> finish_payload() { return std::nullopt; }

  const std::uint64_t id;
  const bool is_socket;
  std::optional<Fault> fault;
  bool may_have_input = true;  // false once a read has emptied a socket, until it signals
  BlockRef block;              // takes the arriving payload, unless a posted receive does

  // For choosing among several connections.
  RateMeter meter;
  Position long_end = 0;  // the end of the last long payload
  Instant next_trial{};
  Duration trial_pause{};

 protected:
  // Gives the next outgoing header its checksum, and counts its frame as taken.
  void seal(Header& header) {
    header.own_sum = header.checksum(static_cast<std::uint32_t>(id) + headers_written_++);
    taken_ += sizeof header + header.frame.length;
  }
  // Checks the next incoming header, and sets `fault` if it is damaged.
  bool verify(const Header& header) {
    const std::uint32_t seed = static_cast<std::uint32_t>(id) + headers_read_++;
    if (header.own_sum != header.checksum(seed)) [[unlikely]] {
      fault = {Fault::Kind::damaged};
    }
    return !fault;
  }

  Position written_ = 0;
  std::optional<Header> arriving_;

 private:
  Position taken_ = 0;
  std::uint32_t headers_written_ = 0;
  std::uint32_t headers_read_ = 0;
};

}  // namespace sennit::network
