#include "collectives/collectives.hpp"
#include "collectives/share_steps.hpp"

namespace sennit {
namespace {

// Every rank that takes part in the exchange reduces the whole buffer, so none of them needs a
// result sent back.
Task all_reduce_by_exchange(Call& call, ConstBytes input, Bytes output, const Reducer& reducer) {
  const Exchange& plan = call.layout.exchange();
  Merger merger(call, reducer);
  int level = 0;
  for (const Exchange::Round& round : plan.rounds) {
    level++ == 0 ? merger.send_input(input, round.to) : merger.pass_on(round.to);
    if (round.from.empty()) break;
    merger.collect(level, round.from, input);
    co_await call.received();
  }
  // The result may overwrite the input, so the input's sends must finish first.
  co_await call.sent();
  if (plan.spread.parent < 0) {
    merger.finish(output.data());
  } else {
    call.receive(plan.spread.parent, output);
    co_await call.received();
  }
  if (!plan.spread.children.empty()) call.send(plan.spread.children, output);
}

// Each share has an owner. Its pieces are reduced up the hierarchy to the owner, and the
// results are sent back down.
Task all_reduce_by_shares(Call& call, ConstBytes input, Bytes output, const Reducer& reducer) {
  const int count = selector::share_count(call.layout, input.size());
  const SharePlan& plan = call.layout.plan(count);
  const int top = call.layout.top();
  const Shares shares = Shares::divide(output, count);
  const ConstShares inputs = ConstShares::divide(input, count);
  const auto input_of = [&inputs](int share) { return inputs[share]; };
  Merger merger(call, reducer);
  expect_climb(call, plan, shares.largest());
  expect_descent(call, plan, shares.largest());
  for (Pipeline at(call, 2 * top + 1, shares.largest(), merger.widening()); at.next();) {
    if (at.step() < top) {
      co_await climb(call, merger, at, plan, at.step(), input_of);
    } else if (at.step() > top) {
      co_await descend(call, at, plan, 2 * top - at.step(), shares);
    } else if (!plan.back().empty()) {
      const HolderRole& own = plan.back().front();
      const Bytes piece = at.piece(shares[own.share]);
      if (at.skips(piece)) continue;
      merger.collect(top, own.holders, at.piece(inputs[own.share]));
      co_await call.received();
      merger.finish(piece.data(), own.others);
    }
    co_await at.pace();
  }
}

}  // namespace

Task all_reduce(Call& call, ConstBytes input, Bytes output, const Reducer& reducer) {
  const std::size_t widened = reducer.count_in(input.size()) * reducer.partial_size();
  return selector::exchanges(call.layout, widened)
             ? all_reduce_by_exchange(call, input, output, reducer)
             : all_reduce_by_shares(call, input, output, reducer);
}

Task barrier(Call& call) {
  static const Reducer any(DType::uint8, Op::sum, 1);
  return all_reduce_by_exchange(call, {}, {}, any);
}

}  // namespace sennit
