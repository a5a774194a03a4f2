sennit_add_sources(descriptor.cpp error.cpp hash.cpp log.cpp settings.cpp text.cpp)
