# Finds what Hagane builds with. `tools/setup.sh` installs all of it on Debian and Ubuntu.
# CUDA is not among it: the library loads the driver and NVRTC when a program first uses a GPU.
find_package(Threads REQUIRED)
find_package(fmt 8 REQUIRED)
find_package(nlohmann_json 3 REQUIRED)
if(NOT SKBUILD AND (HAGANE_BUILD_COMMAND OR HAGANE_BUILD_EXAMPLES))
  find_package(CLI11 REQUIRED)
endif()
find_path(HAGANE_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(HAGANE_XXHASH_LIBRARY xxhash REQUIRED)

# Debian keeps each LLVM under a prefix of its own: prefer the newest. Set LLVM_DIR to choose another.
file(GLOB llvm_prefixes /usr/lib/llvm-*)
list(SORT llvm_prefixes COMPARE NATURAL ORDER DESCENDING)
find_package(LLVM REQUIRED CONFIG HINTS ${llvm_prefixes})
if(LLVM_VERSION_MAJOR LESS 19)
  message(FATAL_ERROR "Hagane needs LLVM 19 or later, but found ${LLVM_PACKAGE_VERSION} in ${LLVM_DIR}")
endif()
message(STATUS "Hagane: using LLVM ${LLVM_PACKAGE_VERSION}")
llvm_map_components_to_libnames(HAGANE_LLVM_LIBRARIES core orcjit native transformutils X86 AArch64)
