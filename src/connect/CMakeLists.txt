sennit_add_sources(connector.cpp connector_install.cpp control_connection.cpp cores.cpp dial.cpp
                   handle.cpp handshake.cpp healer.cpp healer_paths.cpp hello.cpp join_dispatcher.cpp
                   join_failure.cpp link_report.cpp process_info.cpp rdma_dialler.cpp rendezvous.cpp
                   survivors.cpp)
