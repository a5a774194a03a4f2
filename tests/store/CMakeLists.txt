sennit_add_test(store file_store_test.cpp launcher_test.cpp server_test.cpp standalone_test.cpp)
