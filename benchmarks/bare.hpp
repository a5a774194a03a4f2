// Moves bytes between two processes with no library, no matching and no checks. It shows what a
// plain transfer costs on the machine at hand, which is not the least that it can cost.
#pragma once

#include <arpa/inet.h>
#include <mpi.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <system_error>

// Both ranks of MPI_COMM_WORLD construct a link together. It lasts until the process ends.
class BareLink {
 public:
  using Bytes = std::span<std::byte>;

  BareLink() = default;
  BareLink(const BareLink&) = delete;
  BareLink& operator=(const BareLink&) = delete;
  virtual ~BareLink() = default;

  // Sends `out` while it receives `in`. Either may be empty.
  void exchange(Bytes out, Bytes in) {
    while (!out.empty() || !in.empty()) {
      if (!out.empty()) out = out.subspan(write_some(out));
      if (!in.empty()) in = in.subspan(read_some(in));
    }
  }

 private:
  virtual std::size_t write_some(Bytes out) = 0;
  virtual std::size_t read_some(Bytes in) = 0;
};

// A ring of slots for each direction.
class BareMemory final : public BareLink {
 public:
  explicit BareMemory(int rank) {
    MPI_Win window{};
    void* base = nullptr;
    MPI_Aint size = rank == 0 ? 3 * sizeof(Ring) : 0;
    int unit = 1;
    MPI_Win_allocate_shared(size, unit, MPI_INFO_NULL, MPI_COMM_WORLD, static_cast<void*>(&base),
                            &window);
    MPI_Win_shared_query(window, 0, &size, &unit, static_cast<void*>(&base));
    auto room = static_cast<std::size_t>(size);
    auto* rings = static_cast<Ring*>(std::align(alignof(Ring), 2 * sizeof(Ring), base, room));
    outbound_ = new (rings + rank) Ring{};
    inbound_ = rings + 1 - rank;
    MPI_Barrier(MPI_COMM_WORLD);
  }

 private:
  static constexpr std::size_t kSlotBytes = 64 << 10;
  static constexpr std::size_t kSlots = 8;

  // The stores to `number` and `read` release a slot to the other side, whose loads acquire it.
  struct alignas(128) Slot {
    std::atomic<std::uint64_t> number;
    alignas(16) std::array<std::byte, kSlotBytes> data;
  };
  struct Ring {
    std::atomic<std::uint64_t> read;
    std::array<Slot, kSlots> slots;
  };

  std::size_t write_some(Bytes out) override {
    if (written_ == freed_ + kSlots) freed_ = outbound_->read.load(std::memory_order_acquire);
    if (written_ == freed_ + kSlots) return 0;
    Slot& slot = outbound_->slots[written_ % kSlots];
    const std::size_t size = std::min(out.size(), kSlotBytes);
    std::memcpy(slot.data.data(), out.data(), size);
    slot.number.store(++written_, std::memory_order_release);
    return size;
  }

  std::size_t read_some(Bytes in) override {
    const Slot& slot = inbound_->slots[read_ % kSlots];
    if (slot.number.load(std::memory_order_acquire) != read_ + 1) return 0;
    const std::size_t size = std::min(in.size(), kSlotBytes);
    std::memcpy(in.data(), slot.data.data(), size);
    inbound_->read.store(++read_, std::memory_order_release);
    return size;
  }

  Ring* outbound_ = nullptr;
  Ring* inbound_ = nullptr;
  std::uint64_t written_ = 0;
  std::uint64_t freed_ = 0;
  std::uint64_t read_ = 0;
};

// One connection over loopback, with the options that Sennit gives its own.
class BareSocket final : public BareLink {
 public:
  explicit BareSocket(int rank) : socket_(checked(socket(AF_INET, SOCK_STREAM, 0))) {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    auto* name = reinterpret_cast<sockaddr*>(&address);
    socklen_t length = sizeof address;
    const int on = 1;
    checked(setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
    checked(setsockopt(socket_, IPPROTO_TCP, TCP_CONGESTION, "reno", 4));
    if (rank == 0) {
      checked(bind(socket_, name, length));
      checked(listen(socket_, 1));
      checked(getsockname(socket_, name, &length));
    }
    MPI_Bcast(&address, sizeof address, MPI_BYTE, 0, MPI_COMM_WORLD);
    if (rank == 0) socket_ = checked(accept(socket_, nullptr, nullptr));
    if (rank == 1) checked(connect(socket_, name, length));
  }

 private:
  template <class Result>
  static Result checked(Result result) {
    if (result < 0) throw std::system_error(errno, std::generic_category(), "the bare socket");
    return result;
  }
  static std::size_t moved(ssize_t result) {
    return result < 0 && errno == EAGAIN ? 0 : static_cast<std::size_t>(checked(result));
  }

  std::size_t write_some(Bytes out) override {
    return moved(send(socket_, out.data(), out.size(), MSG_DONTWAIT));
  }
  std::size_t read_some(Bytes in) override {
    return moved(recv(socket_, in.data(), in.size(), MSG_DONTWAIT));
  }

  int socket_;
};
