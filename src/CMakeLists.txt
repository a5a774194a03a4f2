# Adds a folder's sources to the core. They are compiled as one unit, which takes a third of the
# time, so the names in their unnamed namespaces must differ.
#
# In a release, the folders that a short call crosses are all one unit, so that it can be inlined
# whole, and the rest are another. So those names must differ between folders too.
function(sennit_add_sources)
  target_sources(sennit_core PRIVATE ${ARGN})
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME unit)
  if(CMAKE_BUILD_TYPE STREQUAL Release)
    if(unit MATCHES "^(base|reduce|runtime|links|state|collectives|group)$")
      set(unit calls)
    else()
      set(unit others)
    endif()
  endif()
  set_source_files_properties(${ARGN} TARGET_DIRECTORY sennit_core PROPERTIES UNITY_GROUP ${unit})
endfunction()
set_target_properties(sennit_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

# From the bottom up: a folder uses only those above it in this list.
add_subdirectory(base)
add_subdirectory(reduce)
add_subdirectory(runtime)
add_subdirectory(net)
add_subdirectory(store)
add_subdirectory(links)
add_subdirectory(connect)
add_subdirectory(state)
add_subdirectory(watch)
add_subdirectory(record)
add_subdirectory(collectives)
add_subdirectory(cuda)
add_subdirectory(group)
add_subdirectory(capi)
