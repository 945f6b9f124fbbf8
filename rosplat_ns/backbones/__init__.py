"""Networks that turn posed photos into one Gaussian per pixel. `interface` says what they must provide."""
