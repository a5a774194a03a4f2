target_sources(sennit_core PRIVATE descriptor.cpp error.cpp text.cpp)
