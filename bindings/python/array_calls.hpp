// The calls of sennit.Group that take arrays.
#pragma once

#include "calls.hpp"

namespace sennit::python {

Pending all_reduce(Caller& caller, nb::handle data, nb::handle op, double factor, bool async);
Pending all_reduce_into(Caller& caller, nb::handle input, nb::handle output, nb::handle op,
                        double factor, bool async);
Pending scan(Caller& caller, nb::handle data, nb::handle op, double factor, bool is_exclusive,
             bool async);
Pending reduce(Caller& caller, nb::handle data, int root, nb::handle op, double factor, bool async);
Pending reduce_scatter(Caller& caller, nb::handle input, nb::handle output, nb::handle op,
                       double factor, bool async);
Pending broadcast(Caller& caller, nb::handle data, int root, bool async);
Pending all_gather(Caller& caller, nb::handle input, nb::handle output, bool async);
Pending gather(Caller& caller, nb::handle input, nb::handle output, int root, bool async);
Pending scatter(Caller& caller, nb::handle input, nb::handle output, int root, bool async);
Pending all_to_all(Caller& caller, nb::handle input, nb::handle output, bool async);
Pending barrier(Caller& caller, bool async);
Pending send(Caller& caller, nb::handle data, int destination, std::int64_t tag, bool async);
Pending recv(Caller& caller, nb::handle data, int source, std::int64_t tag, bool async);
Pending send_recv(Caller& caller, nb::handle input, int destination, nb::handle output, int source,
                  std::int64_t tag);

}  // namespace sennit::python
