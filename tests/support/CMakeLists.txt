add_library(test_support STATIC job.cpp reference.cpp)
target_include_directories(test_support PUBLIC .. ../../include ../../src)
# It shares nothing between threads, and is very slow when instrumented.
set_source_files_properties(reference.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=thread")
