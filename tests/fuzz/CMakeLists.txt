add_library(hagane_fuzz_targets STATIC targets.cpp onnx_target.cpp)
target_link_libraries(hagane_fuzz_targets PUBLIC hagane_test_support hagane_program_dependencies)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(test_fuzz ${sources} ../cache_off.cpp)
target_link_libraries(test_fuzz PRIVATE hagane_fuzz_targets Catch2::Catch2WithMain)
add_test(NAME fuzz COMMAND test_fuzz WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

# Every build compiles it, but only one with coverage can link it.
add_library(hagane_fuzz_entry OBJECT libfuzzer.cpp)
target_link_libraries(hagane_fuzz_entry PUBLIC hagane_fuzz_targets)
foreach(target IN ITEMS hagane_fuzz_targets hagane_fuzz_entry test_fuzz)
  target_compile_options(${target} PRIVATE -O0)
endforeach()

if(HAGANE_SANITIZE STREQUAL "address")
  add_executable(fuzz_parsers ../cache_off.cpp)
  # Left to itself, Clang would put libstdc++ ahead of the sanitizer's runtime, which has to load first.
  target_link_libraries(fuzz_parsers PRIVATE hagane_fuzz_entry stdc++)
  target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer -nostdlib++)
endif()
