"""DepthSplat (Xu et al., CVPR 2025). Modules carry the names that its released checkpoints use."""
