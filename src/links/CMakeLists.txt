target_sources(sennit_core PRIVATE arena.cpp channel.cpp mailbox.cpp matcher.cpp segment.cpp
                                   switchboard.cpp shm/shm_link.cpp tcp/tcp_link.cpp)
