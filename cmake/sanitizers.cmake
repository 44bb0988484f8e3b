# Builds for `make sanitize`. They need Clang.
set(HAGANE_SANITIZE "" CACHE STRING "address (with UBSan, and coverage for the fuzzers), thread, or nothing")

if(HAGANE_SANITIZE STREQUAL "address")
  # The check of function types reads the bytes in front of a function, which a generated kernel does not have.
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=function -fno-sanitize-recover=all)
  add_compile_options(-D__SANITIZE_ADDRESS__ -D_GLIBCXX_ASSERTIONS -fsanitize-coverage=inline-8bit-counters,pc-table)
  # Python is not linked with the runtime, and has to load it first.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so
                  OUTPUT_VARIABLE HAGANE_SANITIZER_RUNTIME OUTPUT_STRIP_TRAILING_WHITESPACE)
  cmake_path(GET HAGANE_SANITIZER_RUNTIME PARENT_PATH runtime_folder)
  add_link_options(-shared-libasan LINKER:-rpath,${runtime_folder})
elseif(HAGANE_SANITIZE STREQUAL "thread")
  set(sanitizers -fsanitize=thread)
elseif(HAGANE_SANITIZE)
  message(FATAL_ERROR "HAGANE_SANITIZE may be address or thread, not ${HAGANE_SANITIZE}")
else()
  return()
endif()
add_compile_options(${sanitizers} -fno-omit-frame-pointer)
add_link_options(${sanitizers})

# Call it once the layers exist.
function(hagane_adjust_sanitizers)
  # Under AddressSanitizer LLVM's headers poison memory in ways that its libraries know nothing of.
  file(GLOB with_llvm ${PROJECT_SOURCE_DIR}/codegen/cpu/*.cpp)
  set_property(SOURCE ${with_llvm} DIRECTORY codegen APPEND PROPERTY COMPILE_OPTIONS
               -fno-sanitize=address -U__SANITIZE_ADDRESS__)
  # Only in parsers is it worth the time to show the fuzzers each comparison.
  foreach(folder IN ITEMS ir/text frontend/export frontend/files frontend/onnx)
    file(GLOB_RECURSE parsers ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
    cmake_path(GET folder PARENT_PATH layer)
    set_property(SOURCE ${parsers} DIRECTORY ${layer} APPEND PROPERTY COMPILE_OPTIONS -fsanitize-coverage=trace-cmp)
  endforeach()
endfunction()
