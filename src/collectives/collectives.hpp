// The collectives for calls that take more than one Round. Buffers are in host memory, and the
// caller has checked their sizes.
//
// An input may overlap an output only by being exactly this rank's own part of it, or the reverse.
// When the Task ends, outputs are written, but sends may be pending: await Call::sent() after it.
#pragma once

#include "collectives/call.hpp"
#include "collectives/shares.hpp"

namespace sennit {

Task all_reduce(Call& call, ConstBytes input, Bytes output, const Reducer& reducer);
Task scan(Call& call, Buffer data, Reduction reduction, bool is_exclusive);
Task reduce(Call& call, Bytes data, int root, const Reducer& reducer);
Task reduce_scatter(Call& call, const ConstShares& input, Bytes output, const Reducer& reducer);
Task broadcast(Call& call, Bytes data, int root);
Task all_gather(Call& call, ConstBytes input, const Shares& output);
Task gather(Call& call, ConstBytes input, const Shares& output, int root);
Task scatter(Call& call, const ConstShares& input, Bytes output, int root);
Task all_to_all(Call& call, const ConstShares& input, const Shares& output);
Task barrier(Call& call);

}  // namespace sennit
