sennit_add_sources(arena.cpp channel.cpp copy.cpp group_channels.cpp link.cpp matcher.cpp peer.cpp
                   router.cpp segment.cpp shm/shm_link.cpp network/socket_connection.cpp network/session.cpp
                   network/session_receive.cpp network/session_send.cpp network/session_stripe.cpp
                   network/network_link.cpp
                   verbs/fabric.cpp verbs/ports.cpp verbs/queue_pair.cpp verbs/rdma_connection.cpp
                   verbs/verbs.cpp)
