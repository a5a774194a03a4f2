sennit_add_test(connect address_test.cpp handshake_test.cpp main.cpp network_test.cpp
                rendezvous_test.cpp)
