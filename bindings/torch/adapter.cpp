// The whole adapter as one translation unit. It is compiled on the user's machine, where nearly
// all the time goes into torch's headers, so they are read once.

// NOLINTBEGIN(bugprone-suspicious-include)
#include "backend.cpp"
#include "backward.cpp"
#include "callbacks.cpp"
#include "checks.cpp"
#include "collectives.cpp"
#include "ddp_timer.cpp"
#include "flight_record.cpp"
#include "interpreter.cpp"
#include "joining.cpp"
#include "lazy_views.cpp"
#include "memory_pools.cpp"
#include "module.cpp"
#include "profile.cpp"
#include "regrouping.cpp"
#include "send_recv.cpp"
#include "sparse.cpp"
#include "stream_calls.cpp"
#include "stream_work.cpp"
#include "streams.cpp"
#include "tensors.cpp"
#include "work.cpp"
// NOLINTEND(bugprone-suspicious-include)
