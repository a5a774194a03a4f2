sennit_add_sources(dtype.cpp identity.cpp kernels.cpp reducer.cpp)

# Compiles kernel_table.cpp as the table `name`, with the remaining arguments as compiler flags.
function(sennit_add_kernels name)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT
       "#define SENNIT_KERNEL_TABLE k${name}Kernels\n#include \"reduce/kernel_table.cpp\"  // NOLINT\n")
  # Ignoring floating-point exception flags changes no value, and lets conditionals vectorise.
  set(flags ${ARGN} -fno-trapping-math $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
  if(NOT SENNIT_SANITIZE)
    list(APPEND flags -O3)
  endif()
  target_sources(sennit_core PRIVATE ${source})
  set_source_files_properties(${source} TARGET_DIRECTORY sennit_core
                              PROPERTIES COMPILE_OPTIONS "${flags}")
endfunction()

sennit_add_kernels(Baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  sennit_add_kernels(Avx2 -mavx2 -mf16c)
  sennit_add_kernels(Avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c
                     -mprefer-vector-width=512)
endif()
