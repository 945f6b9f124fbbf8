"""Training the `sweep` backbone on generated scenes. Shared by `train_sweep.py` and the ablation benchmark."""
