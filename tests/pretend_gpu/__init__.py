"""A pretend CUDA device, for machines without one.

Its tensors live in ordinary memory, and their storages carry a tag. It counts what is tagged, runs out of memory when
told to, and notes whatever CUDA would refuse. It cannot show a race, a fault in a Triton kernel, or speed.
"""
