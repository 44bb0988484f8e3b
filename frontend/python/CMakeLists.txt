# The Python package. `PYTHONPATH=build/PRESET/python` makes it importable, and known to torch.compile, without pip.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
set(site ${PROJECT_BINARY_DIR}/python)

# Makes TARGET the module hagane._core, in FOLDER.
function(hagane_extension target folder)
  target_compile_definitions(${target} PRIVATE HAGANE_VERSION="${PROJECT_VERSION}")
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
  # A second visible LLVM in the process (Triton, Numba) would crash it, so only the module's entry point is exported.
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports})
  set_target_properties(${target} PROPERTIES
                        OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${folder} LINK_DEPENDS ${exports})
endfunction()

# It has no Tensors, and so of the frontend only what writes a saved program.
set(saving ../export/saved_program.cpp ../export/static_program.cpp ../files/file.cpp)
nanobind_add_module(hagane_python NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${sources} ${saving})
hagane_extension(hagane_python ${site}/hagane)
target_link_libraries(hagane_python PRIVATE hagane_ir hagane_passes hagane_runtime hagane_codegen)
install(TARGETS hagane_python LIBRARY DESTINATION hagane COMPONENT python EXCLUDE_FROM_ALL)

# The same module for the interpreter of another machine. It shares libhagane, so the GPU bundle holds LLVM once.
set(HAGANE_GPU_PYTHON "" CACHE FILEPATH "A Python with headers, of the version that is to run the GPU bundle")
if(HAGANE_GPU_PYTHON)
  execute_process(COMMAND ${HAGANE_GPU_PYTHON} -c
                          "import sysconfig as s; print(s.get_path('include'), s.get_config_var('EXT_SUFFIX'), sep=';')"
                  OUTPUT_VARIABLE facts OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  list(POP_FRONT facts headers suffix)
  add_library(hagane_gpu_python MODULE EXCLUDE_FROM_ALL ${sources} ${NB_DIR}/src/nb_combined.cpp)
  hagane_extension(hagane_gpu_python ${PROJECT_BINARY_DIR}/gpu-python)
  target_link_libraries(hagane_gpu_python PRIVATE hagane hagane_internal)
  target_include_directories(hagane_gpu_python SYSTEM PRIVATE
                             ${headers} ${NB_DIR}/include ${NB_DIR}/ext/robin_map/include)
  target_compile_options(hagane_gpu_python PRIVATE -fno-strict-aliasing -fvisibility=hidden)
  set_target_properties(hagane_gpu_python PROPERTIES PREFIX "" SUFFIX ${suffix} EXPORT_COMPILE_COMMANDS OFF)
endif()

file(MAKE_DIRECTORY ${site}/hagane)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} hagane/*.py)
foreach(entry IN LISTS entries ITEMS hagane/_lowerings)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${entry} ${site}/${entry} SYMBOLIC)
endforeach()
file(WRITE ${site}/hagane.dist-info/METADATA "Metadata-Version: 2.1\nName: hagane\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${site}/hagane.dist-info/entry_points.txt "[torch_dynamo_backends]\nhagane = hagane:backend\n")
