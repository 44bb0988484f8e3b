find_package(Catch2 REQUIRED)

add_library(hagane_test_support INTERFACE)
file(GLOB_RECURSE support_sources CONFIGURE_DEPENDS support/*.cpp)
if(support_sources)
  add_library(hagane_test_support_code STATIC ${support_sources})
  target_include_directories(hagane_test_support_code PRIVATE ${PROJECT_SOURCE_DIR}/ir/include
                                                              ${PROJECT_SOURCE_DIR}/runtime/include)
  target_link_libraries(hagane_test_support_code PRIVATE hagane_internal Catch2::Catch2)
  target_link_libraries(hagane_test_support INTERFACE hagane_test_support_code)
endif()

# hagane_tests(FOLDER LIBRARIES...) makes bin/test_FOLDER, which links only the layers that it tests.
function(hagane_tests folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/cuda/stand_in/")
  if(NOT sources)
    return()
  endif()
  add_executable(test_${folder} ${sources} cache_off.cpp)
  target_link_libraries(test_${folder} PRIVATE hagane_test_support ${ARGN} Catch2::Catch2WithMain)
  # Optimising Catch2's macros takes far longer than running them.
  target_compile_options(test_${folder} PRIVATE -O0)
  add_test(NAME ${folder} COMMAND test_${folder} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

hagane_tests(ir hagane_ir)
hagane_tests(autograd hagane_ir hagane_autograd)
hagane_tests(passes hagane_ir hagane_autograd hagane_passes)
hagane_tests(runtime hagane_ir hagane_runtime)
hagane_tests(codegen hagane_ir hagane_autograd hagane_passes hagane_runtime hagane_codegen)
hagane_tests(frontend hagane_program_dependencies)
hagane_tests(load hagane_program_dependencies)
hagane_tests(distributed hagane_program_dependencies)
hagane_tests(tools hagane_program_dependencies)
hagane_tests(cuda hagane_program_dependencies hagane_examples)
include(manual.cmake)
add_subdirectory(cuda/stand_in)
add_dependencies(test_cuda cuda_stand_in)
add_subdirectory(fuzz)

# Programs that the Python tests drive.
file(GLOB programs CONFIGURE_DEPENDS programs/*.cpp)
foreach(source IN LISTS programs)
  cmake_path(GET source STEM name)
  hagane_program(${name} ${source})
  target_link_libraries(${name} PRIVATE hagane_examples)
  target_compile_options(${name} PRIVATE -O0)
endforeach()

set(python_environment HAGANE_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} PYTHONPATH=${PROJECT_BINARY_DIR}/python
                       HAGANE_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache)
file(GLOB_RECURSE python_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
foreach(file IN LISTS python_tests)
  add_test(NAME ${file} COMMAND ${HAGANE_PYTHON} -m pytest --quiet tests/${file}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${file} PROPERTIES ENVIRONMENT "${python_environment}")
endforeach()
