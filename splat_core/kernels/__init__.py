"""Plumbing for our kernels: Numba's on a CPU, Triton's on a GPU, and the arithmetic that is written once for both."""
