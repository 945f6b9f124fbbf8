"""The renderer's Triton kernels."""
