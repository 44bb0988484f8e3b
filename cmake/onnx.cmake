# ONNX needs protobuf and ONNX's schema, and is left out without them. The classes are made for protobuf's lite runtime,
# which has no registry of messages that could clash with another copy of ONNX in the process.
option(HAGANE_ONNX "Read and write ONNX files, if protobuf and ONNX's schema are found" ON)
if(HAGANE_ONNX)
  find_package(Protobuf QUIET)
  find_file(HAGANE_ONNX_SCHEMA onnx/onnx.proto)
endif()

if(HAGANE_ONNX AND HAGANE_ONNX_SCHEMA AND TARGET protobuf::libprotobuf-lite AND Protobuf_PROTOC_EXECUTABLE)
  set(HAGANE_ONNX_CLASSES ${PROJECT_BINARY_DIR}/onnx)
  # While configuring, since the linter needs the header without a build.
  if(${HAGANE_ONNX_SCHEMA} IS_NEWER_THAN ${HAGANE_ONNX_CLASSES}/onnx.pb.h
     OR ${Protobuf_PROTOC_EXECUTABLE} IS_NEWER_THAN ${HAGANE_ONNX_CLASSES}/onnx.pb.h)
    cmake_path(GET HAGANE_ONNX_SCHEMA PARENT_PATH schema_folder)
    file(MAKE_DIRECTORY ${HAGANE_ONNX_CLASSES})
    execute_process(COMMAND ${Protobuf_PROTOC_EXECUTABLE} --cpp_out=lite:${HAGANE_ONNX_CLASSES} -I${schema_folder} onnx.proto
                    COMMAND_ERROR_IS_FATAL ANY)
  endif()
  add_library(hagane_onnx_classes STATIC ${HAGANE_ONNX_CLASSES}/onnx.pb.cc)
  target_compile_options(hagane_onnx_classes PRIVATE -w -O1)
  target_link_libraries(hagane_onnx_classes PRIVATE protobuf::libprotobuf-lite)
else()
  message(STATUS "Building without ONNX")
endif()
