"""How the photos were made, which the paper leaves out: their blur, noise, exposure and errors of pose."""
