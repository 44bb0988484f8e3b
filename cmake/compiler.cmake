# Compiler and linker settings shared by every target.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Omitted designated initialisers are how options take their defaults.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# The interpreter defines each op's rounding, so the C++ compiler must not fuse a multiply with an add.
add_compile_options(-ffp-contract=off)
add_compile_options(-fno-semantic-interposition -ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections LINKER:--as-needed)

# Objects name their sources from the repository root, and ccache keys them the same way, so all checkouts share one
# cache. A precompiled header would undo that: it records absolute paths, and is part of the key of each file using it.
file(RELATIVE_PATH path_to_sources ${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR})
add_compile_options(-ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
find_program(HAGANE_CCACHE ccache)
if(HAGANE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1 ${HAGANE_CCACHE})
  if(path_to_sources)
    add_compile_options(-ffile-prefix-map=${path_to_sources}=)
  endif()
endif()
