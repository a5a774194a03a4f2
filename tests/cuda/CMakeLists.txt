# This folder also builds by itself, without GoogleTest, which is how scripts/gpu-check uses it.
if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.25)
  project(sennit_cuda_tests LANGUAGES CXX)
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  add_compile_options(-ffp-contract=off)
  add_subdirectory(../.. sennit)
  add_subdirectory(../support support)
  enable_testing()
endif()
set(root ${CMAKE_CURRENT_SOURCE_DIR}/../..)

add_subdirectory(doubles)

add_executable(test_cuda collectives_test.cpp conformance_test.cpp diagnosis_test.cpp
                         failures_test.cpp harness.cpp kernels_test.cpp main.cpp order_test.cpp paths_test.cpp
                         stream_failures_test.cpp stream_order_test.cpp topology_test.cpp ${root}/src/cuda/probe/topology.cpp)
target_link_libraries(test_cuda PRIVATE sennit_core test_support)
set_target_properties(test_cuda PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
add_dependencies(test_cuda test_gpu test_nccl sennit-gpu-probe)
if(CMAKE_CROSSCOMPILING)
  # An emulated program can start another only through the emulator.
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
  file(GENERATE OUTPUT sennit-gpu-probe
       CONTENT "#!/bin/sh\nexec ${emulator} '$<TARGET_FILE:sennit-gpu-probe>' \"$@\"\n"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
else()
  add_custom_command(TARGET test_cuda POST_BUILD
                     COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:sennit-gpu-probe>
                             $<TARGET_FILE_DIR:test_cuda>/sennit-gpu-probe)
endif()
add_test(NAME cuda COMMAND test_cuda)
set_tests_properties(cuda PROPERTIES TIMEOUT 600)

if(SENNIT_SANITIZE)
  return()
endif()
add_test(NAME bench_cuda COMMAND sennit-bench --device cuda --sizes 100K all_reduce ping_pong)
set_tests_properties(bench_cuda PROPERTIES ENVIRONMENT
                     "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:test_gpu>;SENNIT_CUDA_PATHS=staged")
add_test(NAME cuda_ptx COMMAND ${root}/scripts/ptx --check)

# Stands in for a test that cannot be built here, and records the skip for scripts/check-skips.
function(sennit_skip_test name why)
  add_test(NAME ${name}_skipped
           COMMAND sh -c [[echo "$0: $1" >>"${TEST_SKIP_LOG:-/dev/null}"]] ${name} ${why})
endfunction()

# Where NVIDIA's headers are installed. The pip package nvidia-nccl has nccl.h.
file(GLOB toolkits /usr/local/cuda*/include)
file(GLOB wheels ${root}/.venv/lib/*/site-packages/nvidia/nccl/include)
find_path(SENNIT_CUDA_HEADERS cuda.h HINTS $ENV{CUDA_HOME}/include ${toolkits})
find_path(SENNIT_NCCL_HEADERS nccl.h HINTS ${wheels})
if(SENNIT_CUDA_HEADERS)
  add_executable(test_cuda_declarations declarations.cpp)
  target_include_directories(test_cuda_declarations PRIVATE ${root}/src)
  target_include_directories(test_cuda_declarations SYSTEM PRIVATE ${SENNIT_CUDA_HEADERS})
  target_link_libraries(test_cuda_declarations PRIVATE ${CMAKE_DL_LIBS})
  if(SENNIT_NCCL_HEADERS AND EXISTS ${SENNIT_CUDA_HEADERS}/cuda_runtime.h)
    target_include_directories(test_cuda_declarations SYSTEM PRIVATE ${SENNIT_NCCL_HEADERS})
    target_compile_definitions(test_cuda_declarations PRIVATE WITH_NCCL)
  endif()
  add_test(NAME cuda_declarations COMMAND test_cuda_declarations)
  if(NOT SENNIT_NCCL_HEADERS OR NOT EXISTS ${SENNIT_CUDA_HEADERS}/cuda_runtime.h)
    sennit_skip_test(nccl_headers "nccl.h or cuda_runtime.h was not found")
  endif()
else()
  sennit_skip_test(cuda_headers "cuda.h was not found")
endif()
