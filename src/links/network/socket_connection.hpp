// One socket of a session.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "links/network/backlog.hpp"
#include "links/network/connection.hpp"
#include "net/address.hpp"
#include "net/stream.hpp"

namespace sennit::network {

// The two addresses of a connection. Both are zero for a Unix socket.
struct Path {
  static Path of(const Descriptor& socket) {
    return {SocketAddress::local_end(socket.get()).ip(),
            SocketAddress::remote_end(socket.get()).ip()};
  }

  bool operator==(const Path&) const = default;
  [[nodiscard]] bool is_tcp() const { return own != Ip{}; }
  [[nodiscard]] bool is_within_host() const { return own == remote; }
  [[nodiscard]] std::string describe(bool is_encrypted) const {
    return concat(is_encrypted ? "TLS" : "TCP", " from ", own.text(), " to ", remote.text());
  }

  Ip own;
  Ip remote;
};

class SocketConnection final : public Connection {
 public:
  SocketConnection(Stream connected, std::uint64_t id, const Path& path);

  [[nodiscard]] int descriptor() const override { return stream.socket().get(); }
  [[nodiscard]] bool is_sound() const override { return !fault && !is_silent_; }
  void give_up(Fault::Kind why) override;
  void drop_blocks() override;
  [[nodiscard]] std::string describe() const override {
    return path.describe(stream.is_encrypted());
  }

  [[nodiscard]] bool is_silent() const { return is_silent_; }
  // A socket that is found silent becomes sound again if the host answers after all.
  bool check_silence() override;
  // How long the other host, as opposed to its process, has failed to answer.
  [[nodiscard]] Duration silence() const;
  // Returns zero if the kernel has measured none.
  [[nodiscard]] Duration shortest_round_trip() const;
  // Returns true if no packet is on its way. Then any unsent bytes wait for the peer to read.
  [[nodiscard]] bool waits_for_receiver() const;
  [[nodiscard]] bool lacks_memory() const { return short_since_.has_value(); }

  bool borrows(ConstBytes payload) override;
  void reserve(std::size_t length) override {
    backlog_.reserve(sizeof(Header) + (length <= kLargestGathered ? length : 0));
  }
  Position append(Header header, const HeldBytes& payload) override;
  void replace(ConstBytes old, const HeldBytes& copy) override { backlog_.replace(old, copy); }
  bool give_back(Position end) override { return end <= written_; }
  bool write() noexcept override;
  bool has_room_for(std::size_t length) override;
  [[nodiscard]] bool has_backlog() const override {
    return write_error_ == 0 && (!backlog_.empty() || stream.has_unsent());
  }
  [[nodiscard]] bool is_blocked() const override { return is_full_ || write_error_ != 0; }
  void check_writes() const override;
  [[nodiscard]] Position sent() const override;
  [[nodiscard]] Position acknowledged() const override;
  [[nodiscard]] Position delivered(bool is_long) const override {
    return is_long && !path.is_within_host() ? acknowledged() : sent();
  }

  bool read(std::byte* payload) override;
  const Header* next_header() override;
  const std::byte* buffered_payload() override;
  [[nodiscard]] bool fits_buffer(const Header& header) const override {
    return sizeof header + header.frame.length <= buffer_.size();
  }
  BlockRef skip_buffered() override;
  void hasten_acknowledgement() override;
  void take_header(std::byte* payload) override;
  std::optional<Header> finish_payload() override;

  Stream stream;
  const Path path;
  Instant made_at = Clock::now();
  bool is_watched_for_room = false;  // for whoever polls the descriptor

 private:
  // A wait that has been seen to make no progress.
  struct Stall {
    // Returns for how long it has lasted.
    Duration observe(bool is_waiting, std::uint64_t progress, Instant now);

    std::optional<Instant> since;
    std::uint64_t last_progress = 0;
  };

  [[nodiscard]] Bytes buffered() { return std::span(buffer_).subspan(start_, end_ - start_); }
  void note_write_error(int error);
  void end_with(int error);

  Backlog backlog_;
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
  std::optional<Header> next_;  // the header at `start_`, once it has been checked
  std::size_t arrived_ = 0;     // how many bytes of the arriving payload have been read
  std::uint32_t arrived_sum_ = 0;
};

}  // namespace sennit::network
