// A reliable-connected queue pair, with a completion queue and a channel of its own.
#pragma once

#include <span>

#include "links/verbs/fabric.hpp"

namespace sennit::verbs {

// Where the other end's adapter may write or read.
struct RemoteMemory {
  static auto fields(auto& self) { return std::tie(self.address, self.key); }

  std::uint64_t address = 0;
  std::uint32_t key = 0;
};

// What the other end needs in order to connect.
struct QueuePairAddress {
  static auto fields(auto& self) {
    return std::tie(self.port, self.is_infiniband, self.needs_grh, self.gid, self.lid, self.mtu,
                    self.number, self.first_packet);
  }

  std::string port;  // its name
  bool is_infiniband = false;
  bool needs_grh = false;
  Ip gid;
  std::uint16_t lid = 0;
  std::uint8_t mtu = 0;
  std::uint32_t number = 0;
  std::uint32_t first_packet = 0;
};

// Every request is signalled, and they complete in order. Functions that fail throw.
class QueuePair {
 public:
  // The id of the completion that each of the other end's writes makes here.
  static constexpr std::uint64_t kArrival = 0;

  QueuePair(Adapter& adapter, const Port& port, const Options& options);

  [[nodiscard]] const QueuePairAddress& address() const { return address_; }
  void connect(const QueuePairAddress& other);
  // After this the adapter touches none of this process's memory for the queue pair.
  void stop() noexcept;

  // Returns true if another write or read may be posted.
  [[nodiscard]] bool has_room() const { return posted_ < kSendDepth; }
  // Returns how many requests have completed, unless all have.
  [[nodiscard]] std::optional<std::uint64_t> progress() const {
    return posted_ > 0 ? std::optional(completed_) : std::nullopt;
  }
  // The other end's completion carries `immediate`.
  void write(std::uint64_t id, ConstBytes bytes, const MemoryRegion& region, RemoteMemory to,
             std::uint32_t immediate);
  void read(std::uint64_t id, Bytes bytes, const MemoryRegion& region, RemoteMemory from);
  // Takes no system call. The result is valid until the next poll.
  std::span<const Completion> poll();
  // Replaces the receives that have been used up, in batches.
  void post_receives();

  // A completion makes this readable, and it stays so until rearm().
  [[nodiscard]] int descriptor() const { return channel_->fd; }
  void rearm();

 private:
  static constexpr std::uint32_t kSendDepth = 64;
  // If the other end makes this many writes while nobody polls here, its adapter waits and retries.
  static constexpr std::uint32_t kReceiveDepth = 256;
  static constexpr std::uint32_t kReceivesPerBatch = 16;

  void modify(QpAttributes attributes, int mask, const char* action);
  void post(SendRequest request, Segment segment);

  const Library& verbs_ = library();
  Context& context_;
  Options options_;
  std::uint8_t port_number_;
  std::uint8_t gid_index_;
  std::unique_ptr<CompletionChannel, Destroyer<&Library::ibv_destroy_comp_channel>> channel_;
  std::unique_ptr<CompletionQueue, Destroyer<&Library::ibv_destroy_cq>> completions_;
  std::unique_ptr<Qp, Destroyer<&Library::ibv_destroy_qp>> pair_;
  QueuePairAddress address_;
  std::uint32_t most_inline_ = 0;
  std::uint32_t posted_ = 0;
  std::uint64_t completed_ = 0;
  std::uint32_t missing_receives_ = kReceiveDepth;
  std::array<Completion, 16> polled_{};
};

}  // namespace sennit::verbs
