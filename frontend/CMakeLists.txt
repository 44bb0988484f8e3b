hagane_layer(frontend ir autograd passes runtime codegen)
target_link_libraries(hagane_frontend PRIVATE nlohmann_json::nlohmann_json)

if(TARGET hagane_onnx_classes)  # only one file sees them
  set_source_files_properties(onnx/protobuf.cpp PROPERTIES COMPILE_DEFINITIONS HAGANE_ONNX_SCHEMA
                              COMPILE_OPTIONS "-isystem;${HAGANE_ONNX_CLASSES};-idirafter${Protobuf_INCLUDE_DIR}")
  target_link_libraries(hagane_frontend INTERFACE $<LINK_ONLY:hagane_onnx_classes>)
endif()
