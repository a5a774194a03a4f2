# These need adapters, so scripts/rdma-check runs them, and ctest does not.
if(SENNIT_SANITIZE)
  set(when EXCLUDE_FROM_ALL)
endif()
add_executable(test_rdma ${when} calls_test.cpp choice_test.cpp copies.cpp faults_test.cpp
                                 memory_test.cpp ../collectives/scenario.cpp)
target_link_libraries(test_rdma PRIVATE sennit_core test_support GTest::gmock GTest::gtest_main)
set_target_properties(test_rdma PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# The test counts copies. In a release the second function is inlined, so its copies are missed.
target_link_options(test_rdma PRIVATE -Wl,--wrap=memcpy
                    -Wl,--wrap=_ZN6sennit16copy_with_crc32cEPSt4byteSt4spanIKS0_Lm18446744073709551615EE)
