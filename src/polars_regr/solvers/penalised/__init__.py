"""Ridge, the lasso and the elastic net, at one strength or along a path."""
