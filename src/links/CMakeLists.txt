sennit_add_sources(arena.cpp channel.cpp copy.cpp mailbox.cpp matcher.cpp segment.cpp switchboard.cpp
                   shm/shm_link.cpp tcp/tcp_link.cpp)
