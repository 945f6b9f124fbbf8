"""`hires-splat doctor`: what a bug report needs to know of the machine."""
