// Owns a process's links, and hands each arriving frame to its group's channels.
#pragma once

#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "links/peer.hpp"

namespace sennit {

class GroupChannels;

class Router {
 public:
  Router(Engine& engine, Arena& arena, ProcessId self);
  Router(const Router&) = delete;
  Router& operator=(const Router&) = delete;
  ~Router();

  [[nodiscard]] Engine& engine() const { return engine_; }
  [[nodiscard]] Arena& arena() const { return arena_; }

  // Returns the Peer for a process, and makes a new one if there is none or the last has closed.
  std::shared_ptr<Peer> peer(ProcessId id);
  // Returns the open link to a process, or null.
  [[nodiscard]] Link* link_to(ProcessId id) const;
  // Returns true if there is a link to a process, and frames can pass over it now.
  [[nodiscard]] bool reaches(ProcessId id) const {
    const Link* link = link_to(id);
    return link != nullptr && link->condition() == Link::Condition::sound;
  }
  // Gives `link` to its Peer and to the engine. The engine wakes for the link when `descriptor`, if
  // there is one, is ready.
  void attach(std::unique_ptr<Link> link, int descriptor = -1);
  // Forgets a Peer that has closed, so that peer() makes a new one for the same process.
  void retire(const Peer& peer) {
    peers_.erase(peer.id);
    is_tidy_ = false;
  }
  // Destroys drained links and unused Peers. Must not be called from within a step of the engine.
  void tidy();

  // Registers a group's channels, and returns the handle by which frames name them. Handles are
  // never reused, so a late frame cannot reach another group.
  std::uint32_t open(GroupChannels& channels);
  void close(std::uint32_t group_handle);

  // These two carry out Peer::destination() and Peer::received(), by way of the frame's group.
  std::byte* destination(Peer& from, const Frame& frame);
  void deliver(Peer& from, const Frame& frame, const std::byte* payload, BlockRef& holder);

  // The number of posted receives that accept any source.
  int wildcard_receives = 0;
  // Called when a link is full, perhaps because nobody in the other process is polling it.
  std::function<void(ProcessId)> on_stall = [](ProcessId) {};
  // Called when the link to a process has lost frames through this process's own fault. Both
  // callbacks run in the middle of a step of the engine, and must not throw.
  std::function<void(ProcessId, const std::string&)> on_local_error = [](ProcessId,
                                                                         const std::string&) {};

 private:
  GroupChannels* find(std::uint32_t group_handle);

  Engine& engine_;
  Arena& arena_;
  std::unordered_map<ProcessId, std::shared_ptr<Peer>> peers_;
  std::vector<std::unique_ptr<Link>> links_;
  std::unordered_map<std::uint32_t, GroupChannels*> groups_;
  bool is_tidy_ = true;
  std::uint32_t last_handle_ = 0;
  std::uint32_t recent_handle_ = 0;
  GroupChannels* recent_group_ = nullptr;
};

}  // namespace sennit
