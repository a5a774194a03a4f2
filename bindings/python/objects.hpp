// Collectives and messages of Python objects, which travel pickled.
#pragma once

#include "calls.hpp"

namespace sennit::python {

// `given` is one object, or a sequence of them if the call has a part for each rank. So is the
// result, which is None on a rank that gets nothing.
nb::object exchange_objects(Caller& caller, detail::ObjectCall call, nb::handle given, int root);

Pending send_object(Caller& caller, nb::handle object, int destination, std::int64_t tag,
                    bool async);
nb::object recv_object(Caller& caller, int source, std::int64_t tag);

}  // namespace sennit::python
