sennit_add_sources(clock.cpp crc32c.cpp descriptor.cpp error.cpp hash.cpp limits.cpp log.cpp
                   settings.cpp signals.cpp text.cpp)
