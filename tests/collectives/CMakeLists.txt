sennit_add_test(collectives property_test.cpp scenario.cpp simulation.cpp traffic_test.cpp)

# The simulations have one thread, so they are a test that ThreadSanitizer can leave out.
set_property(TEST collectives APPEND PROPERTY ENVIRONMENT GTEST_FILTER=-Traffic.*)
add_test(NAME traffic COMMAND test_collectives --gtest_brief=1 --gtest_filter=Traffic.*)
set_tests_properties(traffic PROPERTIES TIMEOUT 600)
