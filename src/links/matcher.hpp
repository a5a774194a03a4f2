// Matches a group's sends with its receives, by source and tag.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <optional>

#include "base/keyed_chains.hpp"
#include "links/channel.hpp"
#include "sennit/buffer.hpp"

namespace sennit {

class GroupChannels;

inline constexpr std::size_t kEagerLimit = 64 << 10;
inline constexpr std::size_t kLongestHead = kMaxPayload;
inline constexpr std::int64_t kTagLimit = std::int64_t{1} << 47;

// The message that stands for a send from CUDA memory, whose data follows under other tags.
struct DeviceHeader {
  std::uint64_t bytes = 0;
  std::uint64_t dtype = 0;
  std::uint64_t serial = 0;  // counts the sender's CUDA sends
};

// The payload of FrameKind::rts.
struct RequestToSend {
  std::uint64_t bytes;
  std::uint64_t serial;
  std::uint64_t head;  // how many of the bytes follow at once, on Lane::heads
  // If the message is a DeviceHeader, its first two fields, for a probe.
  std::array<std::uint64_t, 2> preview;

  // A message without a head has a body even if it is empty.
  [[nodiscard]] bool has_body() const { return head < bytes || head == 0; }
};

// One send, receive or probe. It is complete when both counts of its Transfers are zero.
struct Envelope : Chained<Envelope> {
  // Matches every tag that users can give.
  static constexpr std::int64_t kAnyTag = std::numeric_limits<std::int64_t>::min();

  struct Contents {
    DType dtype;
    std::uint64_t bytes;
    bool on_device = false;
  };

  Envelope(Transfers& transfers, Buffer data, int rank, std::int64_t tag)
      : transfers(transfers), data(data), rank(rank), tag(tag) {}

  Transfers& transfers;
  Buffer data;
  int rank;                // negative for any source, until it is matched
  std::int64_t tag;        // likewise kAnyTag
  bool on_device = false;  // `data` is a DeviceHeader; both sides must agree
  bool is_probe = false;
  // If set, a receive takes a message of any length, and gets the memory for it here. If that
  // gives null, `lacks_memory` is set.
  std::function<std::byte*(std::size_t bytes)>* allocate = nullptr;
  bool lacks_memory = false;
  RequestToSend offer{};
  std::uint64_t serial = 0;  // a receive's place in posting order while it is unmatched, or zero
  std::optional<Contents> mismatch;  // what a receive was sent, if it was not what it expected
  Contents found{};                  // by a probe
};

// A small send that has credit is eager: it travels at once, and waits at the receiver. Any other
// send makes an offer with an rts frame, and streams straight into the receive's buffer once the
// receiver has answered with a cts frame. Matching takes constant time, however many messages and
// receives are waiting.
//
// A large message's head is sent with its offer, which hides that round trip. The send still ends
// only after the answer. Only one unanswered offer to each rank has a head. That bounds what a
// receiver stores, and keeps the heads in the order in which their receives are posted.
class Matcher {
 public:
  explicit Matcher(GroupChannels& channels) : channels_(channels) {}

  void send(Envelope& envelope);
  void receive(Envelope& envelope);
  // If the message that `probe` asks for has arrived, describes it there and returns true. To wait
  // for one, pass the probe to receive().
  bool look(Envelope& probe) const;
  // These two serve inline calls. If they cannot finish within a few microseconds, they return
  // false and leave nothing posted.
  bool try_send(const Buffer& data, int rank, std::int64_t tag);
  bool try_receive(const Buffer& data, int rank, std::int64_t tag);
  void deliver(const Frame& frame, const std::byte* payload, BlockRef& holder);
  // Removes a posted receive and returns true, unless the receive has been matched already.
  bool withdraw(Envelope& envelope);
  // Forgets every envelope.
  void close();

 private:
  using Key = KeyedChains<Envelope>::Key;

  // An eager message or an offer that has arrived.
  struct Arrival {
    int source = 0;
    std::uint64_t label = 0;
    std::optional<RequestToSend> offer;
  };
  // A receive names its source or not, and its tag or not. Each of these patterns has its own
  // lists.
  static constexpr std::size_t kPatterns = 4;
  template <class T>
  using ByPattern = std::array<KeyedChains<T>, kPatterns>;

  // An arrival that no receive has taken. It is listed under each pattern that can match it.
  struct Unmatched : Chained<Unmatched> {
    struct Entry : Chained<Entry> {
      Unmatched* owner = nullptr;
    };

    Arrival arrival;
    BlockRef block_ref;
    std::array<Entry, kPatterns> entries;
  };

  void match(Envelope& envelope, const Arrival& arrival, ConstBytes payload);
  void make_offer(Envelope& send);
  void accept_offer(Envelope& receive, const RequestToSend& offer);
  void stream(Envelope& send, Lane lane, ConstBytes part);
  void start_bulk(int destination, std::uint64_t serial);
  void keep(const Arrival& arrival, BlockRef block_ref);
  void unlist(Unmatched& kept, std::size_t patterns);
  void answer_probes(const Arrival& arrival);
  [[nodiscard]] Unmatched* find(const Envelope& receive) const;
  KeyedChains<Envelope>& list_of(const Envelope& receive);
  void enlist(KeyedChains<Envelope>& list, const Key& key, Envelope& envelope);
  void delist(KeyedChains<Envelope>& list, const Key& key, Envelope& envelope);
  Peer* peer_of(const Envelope& envelope);

  GroupChannels& channels_;
  ByPattern<Envelope> posted_;
  ByPattern<Envelope> probes_;
  KeyedChains<Envelope> offered_;  // by destination and the offer's serial number
  ByPattern<Unmatched::Entry> unmatched_;
  std::size_t posted_count_ = 0;  // with the probes
  std::deque<Unmatched> storage_;
  Chain<Unmatched> spare_;  // the unused elements of `storage_`
  std::uint64_t offers_made_ = 0;
  std::uint64_t receives_posted_ = 0;
};

}  // namespace sennit
