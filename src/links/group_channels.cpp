#include "links/group_channels.hpp"

namespace sennit {

GroupChannels::PeerChannels::PeerChannels(Router& router, std::shared_ptr<Peer> peer, int rank,
                                          Channel::Self self)
    : peer(std::move(peer)),
      lanes{{{router, *this->peer, rank, self, Lane::cpu},
             {router, *this->peer, rank, self, Lane::cuda},
             {router, *this->peer, rank, self, Lane::envelopes},
             {router, *this->peer, rank, self, Lane::bulk},
             {router, *this->peer, rank, self, Lane::heads}}} {}

std::uint64_t GroupChannels::PeerChannels::frames_sent() const {
  std::uint64_t frames = 0;
  for (const Channel& lane : lanes) frames += lane.frames_sent();
  return frames;
}

std::uint64_t GroupChannels::PeerChannels::frames_received() const {
  std::uint64_t frames = 0;
  for (const Channel& lane : lanes) frames += lane.frames_received();
  return frames;
}

GroupChannels::GroupChannels(Router& router, int rank, int size, Reach reach)
    : router_(router),
      rank_(rank),
      group_handle_(router.open(*this)),
      reach_(std::move(reach)),
      peers_(static_cast<std::size_t>(size)),
      matcher_(*this) {}

GroupChannels::PeerChannels& GroupChannels::add(int rank, std::shared_ptr<Peer> peer) {
  auto& slot = peers_[static_cast<std::size_t>(rank)];
  auto added = std::make_unique<PeerChannels>(router_, std::move(peer), rank,
                                              Channel::Self{rank_, group_handle_, &unconfirmed_});
  ranks_in_use_.insert(std::ranges::upper_bound(ranks_in_use_, rank), rank);
  slot = std::move(added);
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    if (closed_[lane]) slot->lanes[lane].close();
  }
  return *slot;
}

GroupChannels::PeerChannels& GroupChannels::reach(int rank) {
  const Address address = reach_(rank);
  const auto& known = peers_[static_cast<std::size_t>(rank)];
  PeerChannels& peer_channels = known ? *known : add(rank, router_.peer(address.process));
  for (Channel& lane : peer_channels.lanes) lane.set_group_handle(address.group_handle);
  peer_channels.reached = true;
  return peer_channels;
}

std::vector<int> GroupChannels::awaited(Lane lane) const {
  std::vector<int> for_data;
  std::vector<int> for_room;
  for (const int rank : ranks_in_use_) {
    const Channel& channel = find(rank)->lanes[static_cast<std::size_t>(lane)];
    if (channel.awaits_data()) for_data.push_back(rank);
    if (channel.awaits_room()) for_room.push_back(rank);
  }
  return for_data.empty() ? for_room : for_data;
}

void GroupChannels::close(Lane lane) {
  const auto index = static_cast<std::size_t>(lane);
  if (std::exchange(closed_[index], true)) return;
  if (lane == Lane::envelopes) matcher_.close();
  for (const int rank : ranks_in_use_) peers_[static_cast<std::size_t>(rank)]->lanes[index].close();
}

void GroupChannels::close() {
  for (std::size_t lane = 0; lane < kLanes; ++lane) close(static_cast<Lane>(lane));
  router_.close(group_handle_);
}

Channel* GroupChannels::channel_of(Peer& from, const Frame& frame) {
  if (frame.source >= peers_.size()) throw_malformed("a frame from no rank");
  PeerChannels* known = peers_[frame.source].get();
  if (known == nullptr) known = &add(frame.source, from.shared_from_this());
  // A new Peer cannot continue the channels of a closed one, because frames may have been lost.
  return known->peer.get() == &from ? &known->lanes[frame.lane] : nullptr;
}

void GroupChannels::deliver(Peer& from, const Frame& frame, const std::byte* payload,
                            BlockRef& holder) {
  Channel* channel = channel_of(from, frame);
  if (channel == nullptr || !channel->admit(frame)) return;
  const bool is_data = frame.kind == static_cast<unsigned>(FrameKind::data);
  if (is_data == (frame.lane == static_cast<unsigned>(Lane::envelopes))) {
    throw_malformed("a frame on the wrong lane");
  }
  if (is_data) {
    channel->deliver(frame, payload, holder);
  } else {
    matcher_.deliver(frame, payload, holder);
  }
}

}  // namespace sennit
