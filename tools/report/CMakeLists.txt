# The reader uses symbols that the library hides, so it links its own copy of the core.
add_executable(sennit-report main.cpp)
target_link_libraries(sennit-report PRIVATE sennit_core)
set_target_properties(sennit-report PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(SKBUILD)
  install(TARGETS sennit-report DESTINATION sennit)
endif()
