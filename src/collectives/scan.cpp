#include <algorithm>

#include "collectives/collectives.hpp"
#include "collectives/scan_steps.hpp"
#include "collectives/selector.hpp"
#include "reduce/identity.hpp"

namespace sennit {
namespace {

// Scans one piece. `terms` collects the blocks that make up this rank's prefix, from the right.
Task scan_piece(Call& call, Bytes piece, const Reducer& reducer, bool is_exclusive) {
  const int rank = call.layout.rank();
  const std::size_t count = reducer.count_in(piece.size());
  const std::size_t partial_bytes = count * reducer.partial_size();
  std::vector<Term> terms;
  std::vector<BlockRef> kept;

  // Without a block, the total is this rank's input.
  BlockRef total_block;
  Term total{piece.data(), rank, false};
  if (reducer.scales()) {
    total_block = kept.emplace_back(call.arena().lease(partial_bytes));
    reducer.scale(piece.data(), count, total_block.data());
    total = {total_block.data(), rank, true};
  }
  if (!is_exclusive) terms.push_back(total);

  for (int bit = 1; bit < call.layout.size(); bit *= 2) {
    const ScanStep step(rank, call.layout.size(), bit);
    if (step.sends)
      total_block ? call.send(step.partner, total_block) : call.send(step.partner, piece);
    if (!step.receives()) continue;
    const bool is_partial = bit > 1 || reducer.scales();
    BlockRef& block = kept.emplace_back();
    call.take(step.partner, is_partial ? partial_bytes : piece.size(), block);
    co_await call.received();
    const Term other{block.data(), step.partner & -bit, is_partial};
    if (step.is_right) terms.push_back(other);
    if (!step.needs_total) continue;
    const std::array pair = step.is_right ? std::array{other, total} : std::array{total, other};
    BlockRef sum = call.arena().lease(partial_bytes);
    reducer.fold(pair, count, sum.data());
    total = {sum.data(), pair.front().first_rank, true};
    total_block = std::move(sum);
  }
  co_await call.sent();  // the result takes the place of the input
  std::ranges::reverse(terms);
  if (count > 0 && !terms.empty()) reducer.finish(terms, count, piece.data());
}

}  // namespace

Task scan(Call& call, Buffer data, Reduction reduction, bool is_exclusive) {
  const int ranks_in_prefix = call.layout.rank() + (is_exclusive ? 0 : 1);
  const Reducer reducer(data.dtype, reduction, ranks_in_prefix);
  const Bytes all = bytes_of(data);
  const std::size_t piece_size =
      selector::piece_bytes(call.layout, all.size()) / reducer.count_in(reducer.partial_size());
  for (std::size_t index = 0; index < pieces_in(all.size(), piece_size); ++index) {
    const Bytes piece = piece_of(all, index, piece_size);
    co_await scan_piece(call, piece, reducer, is_exclusive);
    if (ranks_in_prefix == 0) fill_with_identity(piece, data.dtype, reduction.op);
  }
}

}  // namespace sennit
