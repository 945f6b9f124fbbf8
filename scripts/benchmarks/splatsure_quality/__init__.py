"""SplatSuRe beside its baselines, with equal steps, Gaussian budget, densification and learning rates."""
