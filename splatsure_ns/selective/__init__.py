"""The paper: scores for Gaussians, a weight map for each view, and the targets and losses that it weighs."""
