// Reductions whose operator is the program's own code.
#pragma once

#include "collectives/call.hpp"
#include "group/request.hpp"
#include "sennit/detail.hpp"

namespace sennit {

// Like perform(), for a request with Op::function. It keeps the standard order, on whole buffers.
// No rank ends the call before every rank's operator has returned, so all learn of an exception.
Task perform_with_operator(Call& call, const Request& request, const detail::Operator& function,
                           Member& member);

}  // namespace sennit
