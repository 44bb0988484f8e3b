cmake_minimum_required(VERSION 3.22)
# C is enabled only because LLVM's package configuration runs C checks.
project(Hagane VERSION 0.1.0 DESCRIPTION "A tracing JIT compiler for tensor programs" LANGUAGES CXX C)

option(HAGANE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(HAGANE_BUILD_EXAMPLES "Build the examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)
include(cmake/python.cmake)
include(cmake/targets.cmake)

if(SKBUILD)  # pip wants the Python module alone
  foreach(folder IN ITEMS ir passes runtime codegen frontend/python)
    add_subdirectory(${folder})
  endforeach()
  return()
endif()

include(cmake/onnx.cmake)
set(HAGANE_LAYERS ir autograd passes runtime codegen frontend)
foreach(layer IN LISTS HAGANE_LAYERS)
  add_subdirectory(${layer})
endforeach()
include(cmake/library.cmake)
if(nanobind_FOUND)
  add_subdirectory(frontend/python)
endif()

if(HAGANE_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
add_subdirectory(tools)
if(HAGANE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
include(cmake/install.cmake)
