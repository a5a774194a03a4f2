# The doctor uses symbols that the library hides, so it links its own copy of the core.
add_executable(sennit-doctor links.cpp machine.cpp main.cpp pair.cpp routes.cpp)
target_link_libraries(sennit-doctor PRIVATE sennit_core)
target_compile_definitions(sennit-doctor PRIVATE SENNIT_BUILT_FOR="${CMAKE_SYSTEM_PROCESSOR}"
                           SENNIT_BUILT_BY="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
set_target_properties(sennit-doctor PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                               UNITY_BUILD ON)

if(SKBUILD)
  install(TARGETS sennit-doctor DESTINATION sennit)
endif()
