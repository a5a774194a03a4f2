sennit_add_sources(calls.cpp groups.cpp status.cpp works.cpp)
