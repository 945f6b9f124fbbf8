"""Our subclasses of nerfstudio's trainer, pipeline, model and data manager, shared by both methods."""
