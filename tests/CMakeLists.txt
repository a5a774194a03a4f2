find_package(GTest REQUIRED)

# The library is tested as it ships, but the tests themselves need not be fast.
set(CMAKE_CXX_FLAGS_RELEASE -O1)

if(CMAKE_CROSSCOMPILING)
  add_compile_definitions(SENNIT_EMULATED)
endif()

# One executable for each folder, which mirrors the folder of src/ that it tests. Like that, it is
# compiled as one unit.
function(sennit_add_test name)
  add_executable(test_${name} ${ARGN}
                              ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/support/skip_listener.cpp)
  target_link_libraries(test_${name} PRIVATE sennit_core test_support GTest::gmock
                                             GTest::gtest_main)
  # Checks by calls take a quarter less to compile than inline ones.
  if(SENNIT_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    target_compile_options(test_${name} PRIVATE --param=asan-instrumentation-with-call-threshold=0)
  endif()
  set_target_properties(test_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  add_test(NAME ${name} COMMAND test_${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT "SENNIT_INTERFACES=lo;NCCL_IB_DISABLE=1")
endfunction()

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
