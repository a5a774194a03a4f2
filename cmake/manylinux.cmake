# The toolchain of scripts/wheel: conda-forge's GCC, for glibc 2.28 on CMAKE_SYSTEM_PROCESSOR.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES CMAKE_SYSTEM_PROCESSOR)
set(CMAKE_CXX_COMPILER ${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-g++)

# The oldest systems' libstdc++ lacks C++20, so each binary has a hidden copy of its own, which
# scripts/wheel makes. Exceptions cross between the binaries, so that copy leaves their memory and
# each thread's count of them to the system's library.
set(CMAKE_CXX_STANDARD_LIBRARIES_INIT "$ENV{OWN_LIBSTDCXX}")
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-Wl,--exclude-libs,ALL,--gc-sections")
endforeach()
