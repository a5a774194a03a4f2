sennit_add_sources(address.cpp interfaces.cpp listener.cpp message_stream.cpp openssl.cpp socket.cpp
                   stream.cpp tls.cpp)
