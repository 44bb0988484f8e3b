# Compiler and linker settings shared by every target. None of them reaches a project that contains this one.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_UNITY_BUILD OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET default)  # version scripts choose what is exported
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
if(PROJECT_IS_TOP_LEVEL OR NOT CMAKE_RUNTIME_OUTPUT_DIRECTORY)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()
if(PROJECT_IS_TOP_LEVEL OR NOT CMAKE_LIBRARY_OUTPUT_DIRECTORY)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

# A program waits for the compiler while it runs, and an unoptimised one takes many times as long.
if(NOT CMAKE_CXX_FLAGS MATCHES "(^| )-O")
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    string(APPEND CMAKE_CXX_FLAGS " -O2 -DNDEBUG")
    message(STATUS "Hagane: compiling itself with -O2, since there is no build type")
  elseif(NOT HAGANE_DEBUG AND "${CMAKE_BUILD_TYPE};${CMAKE_CONFIGURATION_TYPES}" MATCHES "[Dd]ebug|DEBUG")
    string(APPEND CMAKE_CXX_FLAGS_DEBUG " -O2")
    message(STATUS "Hagane: compiling itself with -O2 in a Debug build too, unless HAGANE_DEBUG is on")
  endif()
endif()

# Omitted designated initialisers are how options take their defaults.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# The interpreter defines each op's rounding, so the C++ compiler must keep to IEEE 754 whatever flags it inherits.
add_compile_options(-fno-fast-math -ffp-contract=off)
if(NOT PROJECT_IS_TOP_LEVEL)
  # The warnings that another project asks for are about its own code.
  get_directory_property(inherited COMPILE_OPTIONS)
  list(FILTER inherited EXCLUDE REGEX "^-W[^,]*$")
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "${inherited}")
  string(REGEX REPLACE "(^| )-(Werror[^ ]*|pedantic-errors)" "" CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS}")
  set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
endif()
add_compile_options(-fno-semantic-interposition -ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections LINKER:--as-needed)

# Objects name their sources from the repository root, and ccache keys them the same way, so all checkouts share one
# cache. A precompiled header would undo that: it records absolute paths, and is part of the key of each file using it.
file(RELATIVE_PATH path_to_sources ${CMAKE_BINARY_DIR} ${PROJECT_SOURCE_DIR})
add_compile_options(-ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
find_program(HAGANE_CCACHE ccache)
if(HAGANE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1 ${HAGANE_CCACHE})
  if(path_to_sources)
    cmake_path(APPEND path_to_sources "")
    add_compile_options(-ffile-prefix-map=${path_to_sources}=)
  endif()
endif()
