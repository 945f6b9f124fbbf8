"""`hires-splat export`: a run or a PLY file as something to share."""
