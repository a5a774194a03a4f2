// The link between processes that cannot share memory.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "links/switchboard.hpp"

namespace sennit {

// A frame is its header and then its payload. Small frames are gathered, so that a step costs one
// write. Large payloads go straight from the sender's buffer and into the receiver's.
class TcpLink final : public Link {
 public:
  TcpLink(Switchboard& board, std::shared_ptr<Peer> peer, Descriptor socket,
          std::string description);

  bool send(const Frame& frame, const std::byte* payload, const Parcel* holder) override;
  bool poll() override;
  const Front* peek() override;
  Frame pop() override;
  void flush() override { write_backlog(); }
  [[nodiscard]] bool has_backlog() const override;
  void prepare_to_sleep() override;
  void descriptor_is_ready() override { readable_ = true; }
  void fail(const std::string& reason) override;
  [[nodiscard]] bool has_delivered() const override;
  [[nodiscard]] std::string describe() const override { return description_; }

 private:
  [[nodiscard]] ConstBytes backlog() const { return std::span(backlog_).subspan(written_); }
  void append(ConstBytes bytes);
  bool write_backlog();
  std::size_t write(ConstBytes payload);

  [[nodiscard]] Bytes buffered() { return std::span(buffer_).subspan(start_, end_ - start_); }
  bool parse();
  std::byte* target(const Frame& frame);
  bool read();

  Descriptor socket_;
  std::string description_;

  std::vector<std::byte> backlog_;  // accepted, and not yet in the kernel
  std::size_t written_ = 0;
  bool full_ = false;  // the last write left something behind
  bool watching_for_room_ = false;
  bool write_failed_ = false;

  std::vector<std::byte> buffer_;
  std::size_t start_ = 0;
  std::size_t end_ = 0;
  bool readable_ = true;
  std::optional<Frame> frame_;  // whose payload is being read
  std::size_t received_ = 0;
  Front front_{};
  Parcel parcel_;  // into which, unless it goes straight to its receive
};

}  // namespace sennit
