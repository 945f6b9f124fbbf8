"""Plumbing for our Numba kernels: a SIMD value type, and launching from torch."""
