sennit_add_sources(client.cpp connection.cpp file_store.cpp launcher.cpp place.cpp protocol.cpp
                   server.cpp sockets.cpp)
