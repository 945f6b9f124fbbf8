"""RoSplat: Gaussians predicted from a few posed photos, robust to the number of views and the render size."""
