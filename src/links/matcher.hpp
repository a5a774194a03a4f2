// Matches a group's sends with its receives, by source and tag.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "base/chain.hpp"
#include "links/channel.hpp"
#include "sennit/buffer.hpp"

namespace sennit {

class Mailbox;

inline constexpr std::size_t kEagerLimit = 64 << 10;
inline constexpr std::int64_t kTagLimit = std::int64_t{1} << 47;

// The payload of FrameKind::offer.
struct Offer {
  std::uint64_t bytes;
  std::uint64_t serial;
};

// One send or receive. It is complete when its Transfers have nothing left.
struct Envelope : Chained<Envelope> {
  struct Contents {
    DType dtype;
    std::uint64_t bytes;
    bool on_device = false;
  };

  Envelope(Transfers& transfers, Buffer data, int rank, std::int64_t tag)
      : transfers(transfers), data(data), rank(rank), tag(tag) {}

  Transfers& transfers;
  Buffer data;
  int rank;  // negative for any source, until it is matched
  std::int64_t tag;
  bool on_device = false;  // `data` heads a message in CUDA memory, and fits only another such
  Offer offer{};
  std::optional<Contents> misfit;  // set, and the job woken, if a receive was sent something else
};

// A small send travels at once, against credit, and waits at the receiver. Any other is offered,
// and streams straight into the receive's buffer once the receiver says that it is ready.
class Matcher {
 public:
  explicit Matcher(Mailbox& mailbox) : mailbox_(mailbox) {}

  void send(Envelope& envelope);
  void receive(Envelope& envelope);
  // The same two for a short blocking call. If they cannot finish soon they do nothing.
  bool try_send(const Buffer& data, int rank, std::int64_t tag);
  bool try_receive(const Buffer& data, int rank, std::int64_t tag);
  void deliver(const Frame& frame, const std::byte* payload, Parcel& holder);
  // Forgets every envelope.
  void close();

 private:
  struct Arrival {
    int source;
    std::uint64_t label;
    std::optional<Offer> offer;
    Parcel parcel;
  };

  void match(Envelope& envelope, const Arrival& arrival, ConstBytes payload);
  void start_bulk(int destination, std::uint64_t serial);
  void enlist(Chain<Envelope>& list, Envelope& envelope);
  void delist(Chain<Envelope>& list, Envelope& envelope);
  int& interest_in(int rank);

  Mailbox& mailbox_;
  Chain<Envelope> posted_;
  Chain<Envelope> offered_;
  std::deque<Arrival> unmatched_;
  std::uint64_t offers_made_ = 0;
};

}  // namespace sennit
