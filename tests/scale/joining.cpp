// Simulates joining, for one rank whose neighbours mirror it.
#include <future>

#include "scale/calls.hpp"

namespace sennit::test {
namespace {

class Mirror final : public Connections, public Store {
 public:
  explicit Mirror(int size) : members(std::make_shared<MemberTable>(size)), size_(size) {}

  // Delivers what is due. It needs the engine's lock.
  void deliver() {
    // Nothing connects until every neighbour has been dialled, so that every run counts the same.
    const Roster roster{"", 0, {}, members};
    if (peers_.empty() && events_.size() < roster.neighbours_of(0).size()) return;
    for (const auto& event : std::exchange(events_, {})) event();
  }

  void set(const std::string& /*key*/, const std::string& value) override {
    ++store_requests;
    entry_tail_ = value.substr(entry_head(0).size());
  }
  std::optional<std::string> get(const std::string& key,
                                 std::chrono::milliseconds /*patience*/) override {
    ++store_requests;
    return entry_head(std::stoi(key.substr(key.find('/') + 1))) + entry_tail_;
  }

  [[nodiscard]] const ProcessInfo& self() const override { return own_.process; }
  void serve(Topic /*topic*/, Client& client) override { client_ = &client; }
  void dial(const ProcessInfo& peer, Purpose /*purpose*/) override {
    events_.emplace_back([this, id = peer.id] {
      for (const ProcessId end : {id, id_of(size_ - rank_with(id))}) {
        if (peers_.insert(end).second) client_->on_connected(end);
      }
      counts.connections = peers_.size();
    });
  }
  [[nodiscard]] const DialFailure* failure(ProcessId /*peer*/, Purpose /*purpose*/) const override {
    return nullptr;
  }
  [[nodiscard]] std::optional<DialFailure> failure_so_far(ProcessId /*peer*/, Purpose /*purpose*/,
                                                          Duration /*at_least*/) const override {
    return std::nullopt;
  }
  [[nodiscard]] std::optional<std::string> why_not_accepting(Duration /*at_least*/) const override {
    return std::nullopt;
  }
  [[nodiscard]] bool is_connected(ProcessId peer) const override { return peers_.contains(peer); }
  [[nodiscard]] std::vector<ProcessId> connected_peers() const override {
    return {peers_.begin(), peers_.end()};
  }
  [[nodiscard]] std::optional<Outage> outage(ProcessId /*peer*/) const override { return {}; }
  [[nodiscard]] std::vector<LinkReport> link_reports() const override { return {}; }
  [[nodiscard]] Duration silence(ProcessId /*peer*/) const override { return 0s; }

  bool send(ProcessId peer, Topic /*topic*/, std::string_view bytes) override {
    if (!is_connected(peer)) return false;
    ++counts.messages;
    counts.message_bytes += bytes.size();
    const int sender = size_ - rank_with(peer);
    RendezvousMessage message = decode<RendezvousMessage>(bytes).value_or(RendezvousMessage{});
    const auto shift = [&](MemberInfo& member) {
      member = info((rank_with(member.process.id) + sender) % size_);
    };
    if (auto* join = std::get_if<RendezvousMessage::Join>(&message.body)) shift(join->member);
    if (auto* held = std::get_if<RendezvousMessage::Members>(&message.body))
      std::ranges::for_each(held->members, shift);
    message.to_nonce = own_.nonce;
    message.from_nonce = info(sender).nonce;
    message.rank = message.global_rank = sender;
    events_.emplace_back([this, sender, mirrored = encode(message)] {
      client_->on_message(id_of(sender), mirrored);
    });
    return true;
  }

  static MemberInfo info(int rank) { return member_info(rank, rank / 8); }

  std::shared_ptr<MemberTable> members;
  Counts counts;
  int store_requests = 0;

 private:
  static std::string entry_head(int rank) {
    return encode(info(rank).process) + encode(info(rank).nonce);
  }

  int size_;
  MemberInfo own_ = info(0);
  std::string entry_tail_;
  Client* client_ = nullptr;
  std::set<ProcessId> peers_;
  std::vector<std::function<void()>> events_;
};

}  // namespace

Counts simulate_joining(int size, int& store_requests) {
  Engine engine;
  const Settings settings;
  Mirror mirror(size);
  JoinDispatcher dispatcher(engine, mirror, settings);
  Roster roster{"world", 0, {}, mirror.members};
  roster.table->set(0, Mirror::info(0));
  std::future<void> joined = std::async(std::launch::async, [&] {
    const Engine::Guard guard(engine);
    Rendezvous(dispatcher, roster, nullptr).join(mirror);
  });
  while (joined.wait_for(0s) != std::future_status::ready) {
    const Engine::Guard guard(engine);
    mirror.deliver();
  }
  joined.get();
  for (int rank = 0; rank < size; ++rank) {
    if (roster.rank_of(id_of(rank)) != rank) throw Error(Cause::incompatible, "a wrong roster");
  }
  store_requests = mirror.store_requests;
  return mirror.counts;
}

}  // namespace sennit::test
