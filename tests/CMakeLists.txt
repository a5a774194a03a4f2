find_package(GTest REQUIRED)

# One executable for each folder, which mirrors the folder of src/ that it tests.
function(sennit_add_test name)
  add_executable(test_${name} ${ARGN})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(test_${name} PRIVATE sennit_core GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND test_${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT SENNIT_INTERFACES=lo)
endfunction()

add_library(test_reference STATIC support/reference.cpp)
target_include_directories(test_reference PUBLIC . ${PROJECT_SOURCE_DIR}/include)

add_subdirectory(base)
add_subdirectory(reduce)
add_subdirectory(store)
