sennit_add_test(reduce dtype_test.cpp reducer_test.cpp)
