# The library for C and C++ programs, which find it with find_package(sennit) or pkg-config. What is
# installed refers to itself by relative paths, so it can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Before 1.0, each minor release may change the binary interface.
set_target_properties(sennit PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
install(TARGETS sennit EXPORT sennit INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/sennit TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/sennit)
install(EXPORT sennit FILE sennit-config.cmake NAMESPACE sennit:: DESTINATION ${package_folder})
write_basic_package_version_file(sennit-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/sennit-config-version.cmake DESTINATION ${package_folder})

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR
           BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig OUTPUT_VARIABLE headers_from_pc)
configure_file(cmake/sennit.pc.in sennit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/sennit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
