# The toolchain of scripts/wheel: conda-forge's GCC, for glibc 2.28 on CMAKE_SYSTEM_PROCESSOR.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES CMAKE_SYSTEM_PROCESSOR)
set(CMAKE_CXX_COMPILER ${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-g++)

# The oldest systems' libstdc++ lacks C++20, so each binary has a hidden copy of its own. They share
# the system's unwinder, which lets exceptions cross between them.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static-libstdc++ -Wl,--exclude-libs,ALL,--gc-sections")
endforeach()
