"""What both methods need: records, the renderer, losses, captures and the nerfstudio host classes."""
