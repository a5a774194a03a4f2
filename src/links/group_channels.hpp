// One group's channels to its members, made when first used.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "links/channel.hpp"
#include "links/matcher.hpp"
#include "links/router.hpp"

namespace sennit {

// A GroupChannels accepts frames from the moment it is constructed, since other ranks may finish
// joining, and start to send, before this one does.
class GroupChannels {
 public:
  struct Address {
    ProcessId process;
    std::uint32_t group_handle;
  };
  // Returns a rank's address, and starts to connect to its process if there is no link yet.
  using Reach = std::function<Address(int rank)>;

  struct PeerChannels {
    PeerChannels(Router& router, std::shared_ptr<Peer> peer, int rank, Channel::Self self);
    [[nodiscard]] std::uint64_t frames_sent() const;
    [[nodiscard]] std::uint64_t frames_received() const;

    std::shared_ptr<Peer> peer;
    std::array<Channel, kLanes> lanes;
    bool has_unanswered_head = false;  // for the Matcher
    bool reached = false;              // the lanes know the rank's group handle, and so can send
  };

  GroupChannels(Router& router, int rank, int size, Reach reach);
  GroupChannels(const GroupChannels&) = delete;
  GroupChannels& operator=(const GroupChannels&) = delete;
  ~GroupChannels() { close(); }

  [[nodiscard]] Router& router() const { return router_; }
  [[nodiscard]] std::uint32_t group_handle() const { return group_handle_; }
  Matcher& matcher() { return matcher_; }

  Channel& channel(int rank, Lane lane) {
    PeerChannels* known = peers_[static_cast<std::size_t>(rank)].get();
    if (known == nullptr || !known->reached) [[unlikely]] {
      known = &reach(rank);
    }
    return known->lanes[static_cast<std::size_t>(lane)];
  }
  // `rank` must have been passed to channel().
  bool& has_unanswered_head(int rank) {
    return peers_[static_cast<std::size_t>(rank)]->has_unanswered_head;
  }
  // Returns null if this rank has neither used its channels to `rank` nor had a frame from it.
  [[nodiscard]] const PeerChannels* find(int rank) const {
    return peers_[static_cast<std::size_t>(rank)].get();
  }
  // Returns the ranks for which find() is not null, in order.
  [[nodiscard]] const std::vector<int>& ranks_in_use() const { return ranks_in_use_; }
  // Returns the ranks from which a lane awaits data or, if there are none, the ranks to which it
  // has unfinished sends.
  [[nodiscard]] std::vector<int> awaited(Lane lane) const;

  // These two call Channel's functions of the same names on all of a lane's channels.
  bool confirm_delivery(Lane lane) {
    const Chain<Channel>& channels = unconfirmed_[static_cast<std::size_t>(lane)];
    while (!channels.empty()) {
      if (!(*channels.begin()).confirm_delivery()) return false;
    }
    return true;
  }
  void await_delivery(Lane lane, Transfers& transfers) {
    const Chain<Channel>& channels = unconfirmed_[static_cast<std::size_t>(lane)];
    while (!channels.empty()) (*channels.begin()).await_delivery(transfers);
  }

  void close(Lane lane);
  void close();

  // For the Router. channel_of() returns null if the frame must be dropped.
  Channel* channel_of(Peer& from, const Frame& frame);
  void deliver(Peer& from, const Frame& frame, const std::byte* payload, BlockRef& holder);

 private:
  [[gnu::noinline]] PeerChannels& reach(int rank);
  PeerChannels& add(int rank, std::shared_ptr<Peer> peer);

  Router& router_;
  int rank_;
  std::uint32_t group_handle_;
  Reach reach_;
  Channel::Unconfirmed unconfirmed_;
  std::vector<std::unique_ptr<PeerChannels>> peers_;
  std::vector<int> ranks_in_use_;
  std::array<bool, kLanes> closed_{};
  Matcher matcher_;
};

}  // namespace sennit
