# The classes of ONNX's schema. They are made for protobuf's lite runtime, which has no registry of messages that could
# clash with another copy of ONNX in the process.
if(HAGANE_WITH_ONNX)
  find_package(Protobuf QUIET)
  find_file(HAGANE_ONNX_SCHEMA onnx/onnx.proto)
endif()
hagane_optional_part(ONNX "protobuf, protoc and ONNX's schema onnx/onnx.proto"
                     HAGANE_ONNX_SCHEMA AND TARGET protobuf::libprotobuf-lite AND Protobuf_PROTOC_EXECUTABLE)

if(HAGANE_HAS_ONNX)
  set(HAGANE_ONNX_CLASSES ${PROJECT_BINARY_DIR}/onnx)
  # While configuring, since the linter needs the header without a build.
  if(${HAGANE_ONNX_SCHEMA} IS_NEWER_THAN ${HAGANE_ONNX_CLASSES}/onnx.pb.h
     OR ${Protobuf_PROTOC_EXECUTABLE} IS_NEWER_THAN ${HAGANE_ONNX_CLASSES}/onnx.pb.h)
    cmake_path(GET HAGANE_ONNX_SCHEMA PARENT_PATH schema_folder)
    file(MAKE_DIRECTORY ${HAGANE_ONNX_CLASSES})
    execute_process(COMMAND ${Protobuf_PROTOC_EXECUTABLE} --cpp_out=lite:${HAGANE_ONNX_CLASSES} -I${schema_folder}
                            onnx.proto COMMAND_ERROR_IS_FATAL ANY)
  endif()
  add_library(hagane_onnx_classes STATIC ${HAGANE_ONNX_CLASSES}/onnx.pb.cc)
  target_compile_options(hagane_onnx_classes PRIVATE -w -O1)
  target_link_libraries(hagane_onnx_classes PRIVATE protobuf::libprotobuf-lite)
endif()
