# `cmake --install`: the library, its public headers, and what find_package(Hagane) reads.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Hagane)

install(TARGETS hagane EXPORT Hagane INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
foreach(layer IN LISTS HAGANE_LAYERS)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${layer}/include)
    install(DIRECTORY ${layer}/include/hagane TYPE INCLUDE)
  endif()
endforeach()

# The library's dependencies are all private, so its exported target is the whole package configuration.
install(EXPORT Hagane NAMESPACE Hagane:: FILE HaganeTargets.cmake DESTINATION ${package_dir})
file(CONFIGURE OUTPUT HaganeConfig.cmake CONTENT "include(\${CMAKE_CURRENT_LIST_DIR}/HaganeTargets.cmake)\n" @ONLY)
write_basic_package_version_file(HaganeConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/HaganeConfig.cmake ${PROJECT_BINARY_DIR}/HaganeConfigVersion.cmake
        DESTINATION ${package_dir})
