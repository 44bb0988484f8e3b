hagane_layer(passes ir)
