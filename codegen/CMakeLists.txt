hagane_layer(codegen ir passes runtime)

separate_arguments(llvm_definitions NATIVE_COMMAND ${LLVM_DEFINITIONS})
target_compile_options(hagane_codegen PRIVATE ${llvm_definitions})
target_include_directories(hagane_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(hagane_codegen PRIVATE ${HAGANE_LLVM_LIBRARIES} nlohmann_json::nlohmann_json)
# The disk cache tells builds apart by it.
target_link_options(hagane_codegen INTERFACE LINKER:--build-id=sha1)
