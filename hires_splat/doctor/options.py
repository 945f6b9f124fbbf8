"""The subcommand's options. Importing this costs nothing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DoctorOptions:
    """Print the device and the versions, and check the GPU's fast paths again. Paste the output into a bug report."""
