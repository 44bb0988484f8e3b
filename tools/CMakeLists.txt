if(HAGANE_BUILD_COMMAND)
  file(GLOB command_sources CONFIGURE_DEPENDS command/*.cpp)
  hagane_program(hagane_command ${command_sources})
  target_compile_definitions(hagane_command PRIVATE HAGANE_VERSION="${PROJECT_VERSION}"
                                                    HAGANE_LLVM_VERSION="${LLVM_PACKAGE_VERSION}")
  file(RELATIVE_PATH path_to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(hagane_command PROPERTIES OUTPUT_NAME hagane INSTALL_RPATH $ORIGIN/${path_to_library})
endif()

if(HAGANE_BUILD_EXAMPLES)
  file(GLOB bench_sources CONFIGURE_DEPENDS bench/*.cpp)
  hagane_program(hagane_bench ${bench_sources})
  target_link_libraries(hagane_bench PRIVATE hagane_examples)

  hagane_program(hagane_activations bench/activations/main.cpp)

  hagane_program(hagane_ranks bench/ranks/main.cpp)
  target_link_libraries(hagane_ranks PRIVATE hagane_examples)

  add_executable(hagane_peak bench/peak/main.cpp)
  target_compile_options(hagane_peak PRIVATE -O2 -ffp-contract=fast)
  target_link_libraries(hagane_peak PRIVATE Threads::Threads)
endif()
