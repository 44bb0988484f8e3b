hagane_layer(frontend ir autograd passes runtime codegen)
target_link_libraries(hagane_frontend PRIVATE nlohmann_json::nlohmann_json)
