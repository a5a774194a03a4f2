sennit_add_sources(blame.cpp census.cpp desertion.cpp disagreement.cpp evidence.cpp inquiry.cpp notice.cpp
                   signature.cpp status.cpp subject.cpp watch.cpp)
