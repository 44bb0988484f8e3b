hagane_layer(runtime ir)
