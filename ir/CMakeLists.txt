hagane_layer(ir)
