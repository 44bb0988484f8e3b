# libhagane: every layer in one shared library, with LLVM inside it.
add_library(hagane SHARED)
add_library(Hagane::hagane ALIAS hagane)
foreach(layer IN LISTS HAGANE_LAYERS)
  target_link_libraries(hagane PRIVATE hagane_${layer})
  target_include_directories(hagane INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/${layer}/include>)
endforeach()
target_compile_features(hagane PUBLIC cxx_std_20)

# A second visible LLVM in the process (Triton, Numba, Mesa) would crash it, so only Hagane's own names are exported.
# The library is never unloaded, since the pool's threads run its code until the process ends.
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(hagane PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
set_target_properties(hagane PROPERTIES
                      LINK_DEPENDS ${exports}
                      VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
