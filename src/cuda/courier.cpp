#include "cuda/courier.hpp"

#include <algorithm>

#include "cuda/probe.hpp"
#include "cuda/staged.hpp"
#include "cuda/tuning.hpp"
#include "links/matcher.hpp"

namespace sennit::cuda {
namespace {

// Further sends that run at the same time are staged.
constexpr std::size_t kMostOutboxes = 4;

Pointer half_for(const Mapping& outbox, std::size_t offset) {
  return outbox[0] + (offset % (2 * tuning.outbox_half_bytes));
}

// The two ranks speak strictly by turns, so neither depends on the other's buffering.
void fill_outbox(Session& session, Partner& partner, Region data, const Mapping& outbox) {
  const std::size_t half = tuning.outbox_half_bytes;
  session.copy(outbox[0], data.window(0, half));
  for (std::size_t offset = 0; offset < data.bytes; offset += half) {
    session.await_all();
    partner.send({});
    session.copy(half_for(outbox, offset + half), data.window(offset + half, half));
    partner.receive({});
  }
}

void empty_outbox(Session& session, Partner& partner, Region data, const Mapping& outbox) {
  for (std::size_t offset = 0; offset < data.bytes; offset += tuning.outbox_half_bytes) {
    const Region to = data.window(offset, tuning.outbox_half_bytes);
    partner.receive({});
    session.copy(to.start, {half_for(outbox, offset), to.bytes});
    session.await_all();
    partner.send({});
  }
}

bool may_share(const Session& session, int rank) {
  return session.host.settings.allow_device && session.gpu.can_share &&
         session.host.is_neighbour(rank);
}

}  // namespace

Courier::Outbox::Outbox(Gpu& gpu)
    : gpu(gpu),
      id(random_word()),
      mapping(gpu, 2 * tuning.outbox_half_bytes, 1),
      descriptor(mapping.create(0)) {}

bool Courier::needs_welcome(std::size_t bytes) { return bytes > kEagerLimit; }

void Courier::send(Session& session, Partner& partner, Region data, const Welcome& welcome) {
  if (welcome.letterbox.name == 0) return stage_send(session, partner, data);
  Outbox* outbox = nullptr;
  const std::string trouble = trouble_in([&] {
    if (can_reach(session, partner.rank(), welcome.gpu)) outbox = take_outbox(session.gpu);
    if (outbox != nullptr) Letterbox::post(welcome.letterbox, outbox->descriptor);
  });
  if (!trouble.empty()) note(session.host, partner.rank(), trouble);
  const std::uint64_t id = outbox != nullptr && trouble.empty() ? outbox->id : 0;
  partner.tell(id);
  if (id != 0 && partner.hear<std::uint8_t>() != 0) {
    fill_outbox(session, partner, data, outbox->mapping);
  } else {
    stage_send(session, partner, data);
  }
  // After a failure the outbox stays busy, since the receiver may still be reading it.
  const std::scoped_lock lock(mutex_);
  if (outbox != nullptr) outbox->is_busy = false;
}

void Courier::receive(Session& session, Partner& partner, Region data) {
  if (!needs_welcome(data.bytes)) return stage_receive(session, partner, data);
  std::optional<Letterbox> letterbox;
  if (may_share(session, partner.rank()) && !has_failed_with(partner.rank())) {
    trouble_in([&] { letterbox.emplace(); });
  }
  partner.tell(
      Welcome{session.gpu.identity.uuid, letterbox ? letterbox->address : Letterbox::Address{}});
  const Mapping* outbox = nullptr;
  if (const std::uint64_t id = letterbox ? partner.hear<std::uint64_t>() : 0; id != 0) {
    note(session.host, partner.rank(),
         trouble_in([&] { outbox = &open_outbox(session.gpu, id, *letterbox); }));
    partner.tell(std::uint8_t{outbox != nullptr});
  }
  outbox != nullptr ? empty_outbox(session, partner, data, *outbox)
                    : stage_receive(session, partner, data);
}

bool Courier::can_reach(Session& session, int rank, const Uuid& gpu) {
  if (!may_share(session, rank) || has_failed_with(rank)) return false;
  if (gpu == session.gpu.identity.uuid) return true;
  Host& host = session.host;
  Probe probe(host.settings, {session.gpu.identity.uuid, gpu});
  host.wait_until([&probe] { return probe.poll(); });
  const Verdict& verdict = probe.links.front().verdict;
  if (verdict.health == Health::broken) {
    warn_of_link(host.settings, host.roster.global(host.roster.rank), host.roster.global(rank),
                 verdict.reason);
  }
  return verdict.health == Health::good;
}

// Null if there is none to be had now.
Courier::Outbox* Courier::take_outbox(Gpu& gpu) {
  const std::scoped_lock lock(mutex_);
  for (const std::unique_ptr<Outbox>& outbox : outboxes_) {
    if (&outbox->gpu == &gpu && !std::exchange(outbox->is_busy, true)) return outbox.get();
  }
  if (outboxes_.size() == kMostOutboxes) return nullptr;
  return outboxes_.emplace_back(std::make_unique<Outbox>(gpu)).get();
}

const Mapping& Courier::open_outbox(Gpu& gpu, std::uint64_t id, Letterbox& letterbox) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Mapping>& known = opened_[{id, gpu.ordinal}];
  if (!known) {
    auto mapping = std::make_unique<Mapping>(gpu, 2 * tuning.outbox_half_bytes, 1);
    mapping->import(0, letterbox.collect());
    known = std::move(mapping);
  }
  return *known;
}

bool Courier::has_failed_with(int rank) {
  const std::scoped_lock lock(mutex_);
  const auto tried = shares_with_.find(rank);
  return tried != shares_with_.end() && !tried->second;
}

// Says how sharing with a rank went, when that is news.
void Courier::note(const Host& host, int rank, const std::string& trouble) {
  const std::scoped_lock lock(mutex_);
  const auto [tried, is_first] = shares_with_.try_emplace(rank, true);
  if (!tried->second || (!is_first && trouble.empty())) return;
  tried->second = trouble.empty();
  const std::string subject =
      concat("long CUDA messages between rank ", host.roster.global(host.roster.rank), " and rank ",
             host.roster.global(rank));
  if (trouble.empty()) return host.settings.log.info(subject, " use the device path");
  host.settings.log.warn(subject, " cannot share GPU memory (", trouble,
                         "), and go through host memory, which is slower.");
}

}  // namespace sennit::cuda
