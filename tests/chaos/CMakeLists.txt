add_executable(chaos elastic.cpp main.cpp mishaps.cpp plan.cpp play.cpp)
target_link_libraries(chaos PRIVATE sennit_core test_support)
set_target_properties(chaos PROPERTIES UNITY_BUILD ON)

# Its groups time out after three seconds, in which all the processes must get enough turns to join.
set(at_once 12)
if(SENNIT_SANITIZE)
  set(at_once 4)
endif()
add_test(NAME chaos COMMAND chaos 1 24 ${at_once})
add_test(NAME chaos_network COMMAND chaos network 1 12 ${at_once})
add_test(NAME chaos_elastic COMMAND chaos elastic 1 24 4)
set_tests_properties(chaos chaos_network chaos_elastic PROPERTIES TIMEOUT 600 RUN_SERIAL ON)
