"""The CPU backend. Projection and shading fill a table of splats; tiling and compositing draw it."""
