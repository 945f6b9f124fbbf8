"""Generated scenes with exact colour and depth, ray-cast without any of the splat renderer's code."""
