sennit_add_sources(failure.cpp group_state.cpp journal.cpp pace.cpp signature.cpp timeline.cpp
                   timing.cpp)
