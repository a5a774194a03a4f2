sennit_add_test(connect handshake_test.cpp healing_test.cpp main.cpp network_test.cpp paths_test.cpp
                process_info_test.cpp rendezvous_test.cpp secret_test.cpp)
