"""A regular package, so that in a child process it hides the `tests` that torch-fidelity installs."""
