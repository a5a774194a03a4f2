target_sources(sennit_core PRIVATE engine.cpp event_loop.cpp poller.cpp thread.cpp)
