"""Photos and cameras as users have them on disk, made clean: upright, 8-bit RGB, undistorted and of a known size."""
