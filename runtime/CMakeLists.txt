hagane_layer(runtime ir)
target_link_libraries(hagane_runtime PUBLIC ${CMAKE_DL_LIBS})

# Users compile the C runtime of ahead-of-time objects themselves. It is built here for the warnings and the linter.
file(GLOB aot_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} aot/*.c)
add_library(hagane_aot_runtime OBJECT ${aot_sources})
target_include_directories(hagane_aot_runtime PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(hagane_aot_runtime PRIVATE _GNU_SOURCE)
set_target_properties(hagane_aot_runtime PROPERTIES C_STANDARD 11)

# Its files are joined into one, which becomes a string in the library.
set(aot_parts aot/layout.h aot/team.h aot/session.h aot/call.h ${aot_sources})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS aot/hagane_runtime.h ${aot_parts})
file(READ aot/hagane_runtime.h aot_header)
set(aot_source "#ifndef _GNU_SOURCE\n#define _GNU_SOURCE\n#endif\n#include \"hagane_runtime.h\"\n")
foreach(part IN LISTS aot_parts)
  file(READ ${part} text)
  string(REGEX REPLACE "#(pragma once|include \"runtime/[^\n]*)\n" "" text "${text}")
  string(APPEND aot_source "\n// ==== runtime/${part}\n${text}")
endforeach()
file(CONFIGURE OUTPUT aot_sources.cpp @ONLY CONTENT [[
#include "runtime/aot/sources.h"
const char* const hagane::runtime::kAotHeader = R"text(@aot_header@)text";
const char* const hagane::runtime::kAotSource = R"text(@aot_source@)text";
]])
target_sources(hagane_runtime PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/aot_sources.cpp)
