hagane_layer(runtime ir)
target_link_libraries(hagane_runtime PUBLIC ${CMAKE_DL_LIBS})
