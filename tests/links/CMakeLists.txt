sennit_add_test(links copy_test.cpp parcel_test.cpp ring_test.cpp)
