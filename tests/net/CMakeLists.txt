sennit_add_test(net address_test.cpp stream_test.cpp tls_test.cpp)
