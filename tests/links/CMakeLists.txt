sennit_add_test(links arena_test.cpp backlog_test.cpp block_ref_test.cpp copy_test.cpp
                network_link_test.cpp peer_test.cpp ports_test.cpp resting_test.cpp ring_test.cpp
                session_test.cpp turns_test.cpp verbs_test.cpp)
