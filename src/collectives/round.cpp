#include "collectives/round.hpp"

#include "collectives/merger.hpp"

namespace sennit {
namespace {

// The rank to which message number `index` goes. Ranks start with different neighbours, so that
// they do not all descend on one.
int addressee(const Layout& layout, int index) {
  const int rank = layout.rank() + 1 + index;
  return rank < layout.size() ? rank : rank - layout.size();
}

void reduce_into(Bytes result, std::span<const Term> terms, const Reducer& reducer) {
  if (!result.empty()) reducer.finish(terms, reducer.count_in(result.size()), result.data());
}

}  // namespace

Task run_round(Call& call, Round round, int sent) {
  const Layout& layout = call.layout;
  const int own = layout.rank();
  for (; sent < layout.size() - 1; ++sent) {
    const int to = addressee(layout, sent);
    if (!round.carries(own, to)) continue;
    const ConstBytes message = round.input[to];
    message.size() <= selector::kRoundBytes ? call.send(to, message) : call.stream(to, message);
  }
  if (round.reducer) {
    if (!round.carries(own, own)) co_return;
    Merger merger(call, *round.reducer);
    merger.collect(1, layout.exchange().rounds.front().from, round.input[own]);
    co_await call.received();
    co_await call.sent();  // the result may take the place of the input
    co_return merger.finish(round.output[own].data());
  }
  call.will_write(round.output.total());
  for (int from = 0; from < layout.size(); ++from) {
    if (from != own && round.carries(from, own)) call.receive(from, round.output[from]);
  }
  if (round.carries(own, own)) co_await call.copy(round.output[own], round.input[own]);
  co_await call.received();
}

bool try_send_round(GroupChannels& channels, const Layout& layout, std::uint64_t hash,
                    const Round& round, int& sent) {
  for (; sent < layout.size() - 1; ++sent) {
    const int to = addressee(layout, sent);
    if (!round.carries(layout.rank(), to)) continue;
    const ConstBytes message = round.input[to];
    Channel& channel = channels.channel(to, Lane::cpu);
    if (!channel.try_send(FrameKind::data, hash + message.size(), message)) return false;
  }
  return true;
}

bool try_await_round(GroupChannels& channels, const Layout& layout, std::uint64_t hash,
                     const Round& round, RoundTerms& terms) {
  const int own = layout.rank();
  if (layout.host_count() > 1) channels.router().engine().flush();
  const auto term = [&terms](int rank) -> Term& { return terms[static_cast<std::size_t>(rank)]; };
  if (round.carries(own, own)) {
    term(own) = {round.input[own].data(), own, false};
    const Bytes place = round.output[own];
    if (!round.reducer && place.data() != term(own).data) {
      copy_bytes(place.data(), term(own).data, place.size());
    }
  }
  for (int from = 0; from < layout.size(); ++from) {
    if (from == own || !round.carries(from, own)) continue;
    const std::size_t size = round.output[from].size();
    const auto message =
        channels.channel(from, Lane::cpu).await_briefly(FrameKind::data, hash + size, size);
    if (!message) return false;
    term(from) = {*message, from, false};
  }
  return true;
}

void finish_round(GroupChannels& channels, const Layout& layout, const Round& round,
                  const RoundTerms& terms) {
  const int own = layout.rank();
  if (round.reducer && round.carries(own, own)) {
    reduce_into(round.output[own], std::span(terms).first(std::size_t(layout.size())),
                *round.reducer);
  }
  for (int from = 0; from < layout.size(); ++from) {
    if (from == own || !round.carries(from, own)) continue;
    const Bytes place = round.output[from];
    if (!round.reducer) copy_arrived(place.data(), terms[std::size_t(from)].data, place.size());
    channels.channel(from, Lane::cpu).pop_awaited();
  }
}

}  // namespace sennit
