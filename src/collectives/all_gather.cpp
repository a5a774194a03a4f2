#include "collectives/collectives.hpp"
#include "collectives/share_steps.hpp"

namespace sennit {
namespace {

// Each rank puts its part among zeros, so that a bitwise OR of all gives every part.
Task all_gather_packed(Call& call, ConstBytes input, const Shares& output) {
  const int size = call.layout.size();
  std::vector<std::byte>& packed = call.new_buffer();
  packed.resize(output.start(size));
  std::ranges::copy(input, packed.data() + output.start(call.layout.rank()));
  const Reducer any(DType::uint8, Op::bor, size);
  co_await all_reduce(call, packed, packed, any);
  const std::byte* next = packed.data();
  for (int rank = 0; rank < size; ++rank) {
    const Bytes part = output[rank];
    std::copy_n(std::exchange(next, next + part.size()), part.size(), part.data());
  }
}

// Each rank's share is sent down the hierarchy, so that it enters each cluster and each host once.
Task all_gather_by_shares(Call& call, ConstBytes input, const Shares& output) {
  const SharePlan& plan = call.layout.plan(call.layout.size());
  const int top = call.layout.top();
  const HolderRole& own = plan.back().front();
  if (call.layout.is_flat()) call.will_write(output.total());
  expect_descent(call, plan, output.largest());
  for (Pipeline at(call, top + 1, output.largest()); at.next();) {
    if (at.step() > 0) {
      co_await descend(call, at, plan, top - at.step(), output);
    } else if (const ConstBytes piece = at.piece(input); !at.skips(piece)) {
      call.send(own.others, piece);
      call.copy_piece(at.piece(output[own.share]).data(), piece);
    }
    co_await at.pace();
  }
}

}  // namespace

Task all_gather(Call& call, ConstBytes input, const Shares& output) {
  return selector::packs_parts(call.layout, output.largest())
             ? all_gather_packed(call, input, output)
             : all_gather_by_shares(call, input, output);
}

}  // namespace sennit
