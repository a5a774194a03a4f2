sennit_add_test(reduce dtype_test.cpp reducer_test.cpp)
target_link_libraries(test_reduce PRIVATE test_reference)
