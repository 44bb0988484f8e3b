# The Python package. `PYTHONPATH=build/PRESET/python` makes it importable, and known to torch.compile, without pip.
nanobind_add_module(hagane_python NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS
                    conversions.cpp launcher.cpp module.cpp torch_threads.cpp)
target_compile_definitions(hagane_python PRIVATE HAGANE_VERSION="${PROJECT_VERSION}")
target_link_libraries(hagane_python PRIVATE hagane_ir hagane_passes hagane_runtime hagane_codegen ${CMAKE_DL_LIBS})

# A second visible LLVM in the process (Triton, Numba) would crash it, so only the module's entry point is exported.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(hagane_python PRIVATE LINKER:--version-script=${exports})
set(site ${PROJECT_BINARY_DIR}/python)
set_target_properties(hagane_python PROPERTIES
                      OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${site}/hagane LINK_DEPENDS ${exports})
install(TARGETS hagane_python LIBRARY DESTINATION hagane COMPONENT python EXCLUDE_FROM_ALL)

file(MAKE_DIRECTORY ${site}/hagane)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} hagane/*.py)
foreach(entry IN LISTS entries ITEMS hagane/lowerings)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${entry} ${site}/${entry} SYMBOLIC)
endforeach()
file(WRITE ${site}/hagane.dist-info/METADATA "Metadata-Version: 2.1\nName: hagane\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${site}/hagane.dist-info/entry_points.txt "[torch_dynamo_backends]\nhagane = hagane:backend\n")
