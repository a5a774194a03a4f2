sennit_add_test(record file_test.cpp main.cpp pace_test.cpp post_mortem_test.cpp reader_test.cpp
                timing_test.cpp)

# The records of a real job, in which rank 1 was slow and rank 2 was killed.
file(ARCHIVE_EXTRACT INPUT ${CMAKE_CURRENT_SOURCE_DIR}/format-1.tar.gz
     DESTINATION ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(test_record PRIVATE SAMPLES="${CMAKE_CURRENT_BINARY_DIR}")
