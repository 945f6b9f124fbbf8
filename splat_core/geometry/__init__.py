"""Cameras in batches, what they see of each other, and moving Gaussians between frames."""
