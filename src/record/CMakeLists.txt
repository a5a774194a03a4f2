sennit_add_sources(clocks.cpp file.cpp job.cpp post_mortem.cpp reader.cpp recorder.cpp snapshot.cpp)
