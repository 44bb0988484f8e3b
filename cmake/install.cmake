# `cmake --install`: the library, its public headers, the command, and what find_package(Hagane) reads.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Hagane)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME hagane)

install(TARGETS hagane EXPORT Hagane INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET hagane_mpi)
  install(TARGETS hagane_mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT hagane_mpi)
endif()
if(TARGET hagane_command)
  install(TARGETS hagane_command)
endif()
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
