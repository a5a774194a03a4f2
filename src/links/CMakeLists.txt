sennit_add_sources(arena.cpp channel.cpp copy.cpp group_channels.cpp link.cpp matcher.cpp peer.cpp
                   router.cpp segment.cpp shm/shm_link.cpp tcp/connection.cpp tcp/session.cpp
                   tcp/session_receive.cpp tcp/session_send.cpp tcp/session_stripe.cpp
                   tcp/tcp_link.cpp)
