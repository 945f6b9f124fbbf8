"""Choosing between the GPU and the CPU, proving the GPU's fast paths, and living within its memory."""
