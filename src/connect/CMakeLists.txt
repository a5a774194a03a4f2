target_sources(sennit_core PRIVATE address.cpp connector.cpp contact.cpp dial.cpp handshake.cpp
                                   hello.cpp listener.cpp rendezvous.cpp wire.cpp)
