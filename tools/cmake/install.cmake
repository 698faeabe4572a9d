# What `cmake --install` gives: the libraries, their headers, the runner, a CMake package and rushlight.pc.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/rushlight)

install(TARGETS ${installed_libraries} EXPORT rushlight INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS ${installed_programs})
file(GLOB api CONFIGURE_DEPENDS runtime/api/*.h runtime/api/*.hpp)
install(FILES ${api} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/rushlight)

install(EXPORT rushlight NAMESPACE rushlight:: FILE rushlight-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(rushlight-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES tools/cmake/rushlight-config.cmake ${PROJECT_BINARY_DIR}/rushlight-config-version.cmake
  DESTINATION ${package_folder})

# Relative to the file itself, so that the prefix can be chosen at install time, or moved.
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN cxx_libraries " -l" pc_libraries)
configure_file(tools/cmake/rushlight.pc.in rushlight.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rushlight.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
