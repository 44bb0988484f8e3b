# The two shapes of target in this repository: a layer of the library, and a program.

# What code inside the repository builds with: includes written from the root, fmt and xxHash.
add_library(hagane_internal INTERFACE)
target_include_directories(hagane_internal INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(hagane_internal SYSTEM INTERFACE ${HAGANE_XXHASH_INCLUDE_DIR})
target_link_libraries(hagane_internal INTERFACE fmt::fmt ${HAGANE_XXHASH_LIBRARY} Threads::Threads)

# hagane_layer(NAME [LOWER_LAYERS...]) makes the object library hagane_NAME of every source under the current folder.
function(hagane_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  list(FILTER sources EXCLUDE REGEX "^(python|mpi)/")  # modules of their own
  add_library(hagane_${name} OBJECT ${sources})
  target_include_directories(hagane_${name} PUBLIC include)
  list(TRANSFORM ARGN PREPEND hagane_ OUTPUT_VARIABLE lower_layers)
  target_link_libraries(hagane_${name} PUBLIC hagane_internal ${lower_layers})
endfunction()

# hagane_program(NAME SOURCES...) makes bin/NAME, linked with the shared library.
function(hagane_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE hagane_program_dependencies)
endfunction()

add_library(hagane_program_dependencies INTERFACE)
target_link_libraries(hagane_program_dependencies
                      INTERFACE hagane hagane_internal CLI11::CLI11 nlohmann_json::nlohmann_json)
