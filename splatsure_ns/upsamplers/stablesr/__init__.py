"""StableSR (Wang et al., arXiv 2305.07015) on diffusers, reading the authors' checkpoints unchanged."""
