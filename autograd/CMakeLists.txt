hagane_layer(autograd ir)
