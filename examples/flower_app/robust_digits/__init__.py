"""A Flower App in which `KrumNNM` trains past a `GaussianClient`."""
