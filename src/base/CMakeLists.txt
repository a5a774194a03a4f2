target_sources(sennit_core PRIVATE descriptor.cpp error.cpp hash.cpp log.cpp settings.cpp text.cpp)
