# lib/libcuda_stand_in.so, and bin/on_stand_in, which runs any command with it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cuda_stand_in SHARED ${sources})
target_link_libraries(cuda_stand_in PRIVATE hagane_internal ${CMAKE_DL_LIBS})
set_target_properties(cuda_stand_in PROPERTIES CXX_VISIBILITY_PRESET hidden)
set_source_files_properties(module.cpp PROPERTIES
                            COMPILE_DEFINITIONS STAND_IN_COMPILER="${LLVM_TOOLS_BINARY_DIR}/clang++")
# Like the libraries that it stands for, it is built without sanitizers: its functions have other types than their
# callers declare, and it has hooks of its own under ThreadSanitizer's names.
set_property(SOURCE ${sources} nccl/nccl.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all)
configure_file(on_stand_in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/on_stand_in COPYONLY)

if(TARGET hagane_mpi)
  add_library(nccl_stand_in SHARED nccl/nccl.cpp)
  target_link_libraries(nccl_stand_in PRIVATE cuda_stand_in hagane_mpi_dependency)
endif()
