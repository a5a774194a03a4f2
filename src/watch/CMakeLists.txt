target_sources(
  sennit_core PRIVATE blame.cpp census.cpp disagreement.cpp evidence.cpp inquiry.cpp notice.cpp
                      signature.cpp status.cpp subject.cpp watch.cpp)
