# NAME.cpp and NAME/main.cpp each become bin/NAME. The other sources in folders form one library, so that tests and
# benchmarks can use the examples' models too.
find_path(HAGANE_PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(HAGANE_PCRE2_LIBRARY pcre2-8 REQUIRED)
find_package(ZLIB REQUIRED)

add_library(hagane_examples INTERFACE)
target_include_directories(hagane_examples SYSTEM INTERFACE ${HAGANE_PCRE2_INCLUDE_DIR})

file(GLOB parts CONFIGURE_DEPENDS */*.cpp)
list(FILTER parts EXCLUDE REGEX "/main\\.cpp$")
if(parts)
  add_library(hagane_example_parts STATIC ${parts})
  target_include_directories(hagane_example_parts SYSTEM PRIVATE ${HAGANE_PCRE2_INCLUDE_DIR})
  target_link_libraries(hagane_example_parts PRIVATE hagane_program_dependencies ${HAGANE_PCRE2_LIBRARY} ZLIB::ZLIB)
  target_link_libraries(hagane_examples INTERFACE hagane_example_parts)
endif()
target_link_libraries(hagane_examples INTERFACE ${HAGANE_PCRE2_LIBRARY})

add_custom_target(examples)
file(GLOB mains CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp */main.cpp)
foreach(main IN LISTS mains)
  string(REGEX REPLACE "(/main)?\\.cpp$" "" name ${main})
  hagane_program(${name} ${main})
  target_link_libraries(${name} PRIVATE hagane_examples)
  add_dependencies(examples ${name})
endforeach()
