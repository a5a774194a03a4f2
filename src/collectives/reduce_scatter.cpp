#include "collectives/collectives.hpp"
#include "collectives/share_steps.hpp"

namespace sennit {
namespace {

// All parts are reduced as one buffer, of which each rank keeps its own.
Task reduce_scatter_packed(Call& call, const ConstShares& input, Bytes output,
                           const Reducer& reducer) {
  const int size = call.layout.size();
  std::vector<std::byte>& packed = call.new_buffer();
  packed.resize(input.start(size));
  std::byte* next = packed.data();
  for (int rank = 0; rank < size; ++rank) next = std::ranges::copy(input[rank], next).out;
  co_await all_reduce(call, packed, packed, reducer);
  std::copy_n(packed.data() + input.start(call.layout.rank()), output.size(), output.data());
}

// Each share is reduced up the hierarchy to the rank that owns it.
Task reduce_scatter_by_shares(Call& call, const ConstShares& input, Bytes output,
                              const Reducer& reducer) {
  const SharePlan& plan = call.layout.plan(call.layout.size());
  const int top = call.layout.top();
  const HolderRole& own = plan.back().front();
  Merger merger(call, reducer);
  expect_climb(call, plan, input.largest());
  for (Pipeline at(call, top + 1, input.largest(), merger.widening()); at.next();) {
    if (at.step() < top) {
      co_await climb(call, merger, at, plan, at.step(), [&](int share) { return input[share]; });
    } else if (const ConstBytes piece = at.piece(input[own.share]); !at.skips(piece)) {
      merger.collect(top, own.holders, piece);
      co_await call.received();
      merger.finish(at.piece(output).data());
    }
    co_await at.pace();
  }
}

}  // namespace

Task reduce_scatter(Call& call, const ConstShares& input, Bytes output, const Reducer& reducer) {
  return selector::packs_parts(call.layout, input.largest())
             ? reduce_scatter_packed(call, input, output, reducer)
             : reduce_scatter_by_shares(call, input, output, reducer);
}

}  // namespace sennit
