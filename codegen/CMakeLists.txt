hagane_layer(codegen ir passes runtime)

separate_arguments(llvm_definitions NATIVE_COMMAND ${LLVM_DEFINITIONS})
target_compile_options(hagane_codegen PRIVATE ${llvm_definitions})
target_include_directories(hagane_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(hagane_codegen PRIVATE ${HAGANE_LLVM_LIBRARIES} nlohmann_json::nlohmann_json)
# The disk cache tells builds apart by it.
target_link_options(hagane_codegen INTERFACE LINKER:--build-id=sha1)

# The report's page becomes a string in the library, with the files that it names as @part@ in their places.
foreach(file IN ITEMS style.css stages.js diff.js graph.js views.js page.html)
  cmake_path(GET file STEM part)
  file(READ report/${file} ${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/${file})
endforeach()
string(CONFIGURE "${page}" page @ONLY)
file(CONFIGURE OUTPUT report_page.cpp @ONLY CONTENT
     "namespace hagane::codegen {\nextern const char* const kReportPage = R\"page(@page@)page\";\n}\n")
target_sources(hagane_codegen PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/report_page.cpp)
