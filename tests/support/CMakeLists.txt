add_library(test_support STATIC job.cpp reference.cpp)
target_include_directories(test_support PUBLIC .. ${PROJECT_SOURCE_DIR}/include
                                               ${PROJECT_SOURCE_DIR}/src)
