"""Checking stored weights against a network, with errors that name the file."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from splat_core.errors import UserError


def check_fit(state: Mapping[str, Tensor], expected: Mapping[str, Tensor], path: Path, what: str) -> None:
    """Refuse weights that differ from a network's in any name or shape."""
    faults = [f"{key} is missing" for key in expected if key not in state]
    for key, value in state.items():
        if key not in expected:
            faults.append(f"{key} is unexpected")
        elif getattr(value, "shape", None) != expected[key].shape:
            faults.append(f"{key} should have shape {tuple(expected[key].shape)}")
    if faults:
        raise UserError(
            f"{path} does not hold the weights of {what}: {faults[0]} ({len(faults)} differences in all). "
            "Check the backbone's name, release and weights options."
        )
