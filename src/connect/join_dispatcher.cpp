// Hands a process's rendezvous messages to the groups that it is joining.
#include "base/codec.hpp"
#include "connect/rendezvous.hpp"
#include "links/link.hpp"

namespace sennit {

JoinDispatcher::JoinDispatcher(Engine& engine, Connections& connections, const Settings& settings)
    : engine_(engine), connections_(connections), settings_(settings) {
  connections.serve(Topic::rendezvous, *this);
}

void JoinDispatcher::on_message(ProcessId from, std::string_view bytes) {
  using Message = RendezvousMessage;
  auto message = decode<Message>(bytes);
  if (!message) throw_malformed("a malformed message");
  if (std::holds_alternative<Message::Expired>(message->body) ||
      std::holds_alternative<Message::Ping>(message->body)) {
    connections_.send(
        from, Topic::rendezvous,
        encode(Message{message->from_nonce, message->to_nonce, 0, Message::Present{}}));
  }
  if (const auto entry = joining_.find(message->to_nonce); entry != joining_.end()) {
    entry->second->receive(from, std::move(*message));
    entry->second->changed_.notify_all();
  } else if (std::holds_alternative<Message::Ping>(message->body)) {
    answer_for_ended(from, *message);
  }
}

void JoinDispatcher::answer_for_ended(ProcessId from, const RendezvousMessage& ping) {
  const auto ended = std::ranges::find(ended_, ping.to_nonce,
                                       [](const Ended& one) { return one.answer.to_nonce; });
  if (ended == ended_.end()) return;
  RendezvousMessage answer = ended->answer;
  if (answer.list.hash != ping.list.hash) {
    turn_away(from, ping, ended->name, answer.global_rank, answer.list);
  } else if (std::holds_alternative<RendezvousMessage::Failed>(answer.body)) {
    answer.to_nonce = ping.from_nonce;
    connections_.send(from, Topic::rendezvous, encode(answer));
  }
}

void JoinDispatcher::turn_away(ProcessId from, const RendezvousMessage& message,
                               const std::string& group, int rank, const MemberList& own) {
  if (!std::holds_alternative<RendezvousMessage::Ping>(message.body)) return;
  const Error error = lists_differ(group, rank, own, message);
  const RendezvousMessage::Failed failed{error.cause(), message_of(error), error.ranks(),
                                         random_word()};
  connections_.send(
      from, Topic::rendezvous,
      encode(RendezvousMessage{message.from_nonce, message.to_nonce, rank, failed, rank, own}));
}

void JoinDispatcher::on_connected(ProcessId peer) {
  for (const auto& [nonce, rendezvous] : joining_) {
    for (auto& [rank, edge] : rendezvous->edges_) {
      if (edge.claimed && edge.claimed->process.id == peer) rendezvous->announce(edge);
    }
  }
}

void JoinDispatcher::on_lost(ProcessId peer) {
  for (const auto& [nonce, rendezvous] : joining_) {
    for (auto& [rank, edge] : rendezvous->edges_) {
      if (!edge.claimed || edge.claimed->process.id != peer) continue;
      edge.lost = edge.confirmed;
      edge.announced_to = 0;
      if (rendezvous->happens_once_) edge.next_try = {};  // a dial will show whether it has died
    }
    rendezvous->changed_.notify_all();
  }
}

const ProcessInfo* JoinDispatcher::find_process(ProcessId id) const {
  for (const auto& [nonce, rendezvous] : joining_) {
    for (const auto& [rank, edge] : rendezvous->edges_) {
      if (edge.claimed && edge.claimed->process.id == id) return &edge.claimed->process;
    }
  }
  return nullptr;
}

}  // namespace sennit
