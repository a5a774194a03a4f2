// A collective call whose arguments have been checked.
#pragma once

#include <vector>

#include "collectives/collectives.hpp"
#include "connect/roster.hpp"
#include "sennit/buffer.hpp"
#include "watch/signature.hpp"

namespace sennit {

// A single buffer is the `whole` of its side. An in-place call has only an output.
struct Request {
  // Checks the arguments, and throws Cause::invalid_argument if they are wrong.
  Request(const Roster& roster, Kind kind, const ConstParts& input, const Parts& output,
          int root = 0, Reduction reduction = {});

  [[nodiscard]] Lane lane() const { return signature.on_device ? Lane::cuda : Lane::cpu; }

  Signature signature;
  Reduction reduction;
  ConstParts input;
  Parts output;
  int device = kHost;
  bool overlaps = false;  // in a way that the algorithms do not allow for
};

// Checks a buffer for send or recv.
void check_buffer(const char* call, const ConstBuffer& buffer);

// Runs a request on host memory, to its end. It must outlive the Task.
Task perform(Call& call, const Request& request);

}  // namespace sennit
