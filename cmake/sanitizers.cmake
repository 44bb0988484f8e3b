# Builds for `make sanitize`. They need Clang.
set(HAGANE_SANITIZE "" CACHE STRING "address (with UBSan, and coverage for the fuzzers), thread, or nothing")

if(HAGANE_SANITIZE STREQUAL "address")
  # The check of function types reads the bytes in front of a function, which a generated kernel does not have.
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=function -fno-sanitize-recover=all)
  add_compile_options(-D__SANITIZE_ADDRESS__ -D_GLIBCXX_ASSERTIONS -fsanitize-coverage=inline-8bit-counters,pc-table)
  # Python is not linked with the runtime, so that has to be a library which it can load.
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

# Sets `result` to a script that runs `python` with the runtime loaded first. Of the programs that it starts in turn,
# only Pythons get it too. Python frees little before it ends, so nobody looks for its leaks.
function(hagane_sanitized_python result python)
  set(folder ${PROJECT_BINARY_DIR}/sanitized-python)
  set(all_arguments [["$@"]])
  file(CONFIGURE OUTPUT ${folder}/python @ONLY CONTENT [[
#!/bin/sh
export HAGANE_ASAN_OPTIONS="$ASAN_OPTIONS" ASAN_OPTIONS="$ASAN_OPTIONS:detect_leaks=0"
export LD_PRELOAD="@HAGANE_SANITIZER_RUNTIME@:libstdc++.so.6" PYTHONPATH="@folder@:$PYTHONPATH"
exec "@python@" @all_arguments@
]])
  file(CHMOD ${folder}/python PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
  file(CONFIGURE OUTPUT ${folder}/sitecustomize.py @ONLY CONTENT [[
import os, sys
if os.environ.pop("LD_PRELOAD", None):
    os.environ["ASAN_OPTIONS"] = os.environ.pop("HAGANE_ASAN_OPTIONS", "")
    sys.executable = "@folder@/python"
]])
  set(${result} ${folder}/python PARENT_SCOPE)
endfunction()
