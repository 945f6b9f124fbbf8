"""Fitting a backbone: the loss, one step, the safeguard and the scores of held-out scenes."""
