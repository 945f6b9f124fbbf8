"""What happens to one Gaussian, for the kernels of both devices. `kernels.portable` gives the rules of this code."""
