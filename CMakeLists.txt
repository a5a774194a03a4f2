cmake_minimum_required(VERSION 3.25)
project(sennit VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Fast collective communication that never hangs silently")

option(SENNIT_BUILD_TESTS "Build the C++ tests (needs GoogleTest)" OFF)
option(SENNIT_WERROR "Treat compiler warnings as errors" OFF)
set(SENNIT_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${SENNIT_WERROR})

# -O3 takes much longer to compile, so only the kernels get it.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# Contracting a multiply and an add would make results depend on the instruction set.
add_compile_options(-Wall -Wextra -Wpedantic -ffp-contract=off)
# GCC takes the files of a unity build for headers, in which such types would be a risk.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
if(SENNIT_SANITIZE)
  add_compile_options(-fsanitize=${SENNIT_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SENNIT_SANITIZE})
endif()

find_package(Threads REQUIRED)

# The tests link these objects directly, to reach what the library hides.
add_library(sennit_core OBJECT)
target_include_directories(sennit_core PUBLIC include src)
target_link_libraries(sennit_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
add_subdirectory(src)

add_library(sennit SHARED)
add_library(sennit::sennit ALIAS sennit)
target_link_libraries(sennit PRIVATE $<BUILD_INTERFACE:sennit_core>)
target_include_directories(sennit PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(sennit PUBLIC cxx_std_20)
target_link_options(sennit PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(sennit PROPERTIES LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)

if(NOT SENNIT_SANITIZE)
  add_subdirectory(tools/bench)
  # Only the wheel uses these. Developers build them too, so that a change cannot break them.
  if(SKBUILD OR SENNIT_BUILD_TESTS)
    add_subdirectory(tools/doctor)
    add_subdirectory(tools/report)
  endif()
endif()

if(SENNIT_BUILD_TESTS)
  enable_testing()
  if(SKBUILD)
    add_subdirectory(tests EXCLUDE_FROM_ALL)  # pip need not wait for the target tests/all
  else()
    add_subdirectory(tests)
  endif()
endif()

# The wheel's native part. The torch adapter goes in as source, with the headers that it needs.
if(SKBUILD)
  add_subdirectory(bindings/python)
  add_subdirectory(bindings/jax)
  install(TARGETS sennit LIBRARY DESTINATION sennit)
  install(DIRECTORY include DESTINATION sennit)
  install(DIRECTORY bindings/torch/ DESTINATION sennit/torch/adapter)
  install(DIRECTORY bindings/common DESTINATION sennit/torch)
else()
  include(cmake/install.cmake)
endif()
