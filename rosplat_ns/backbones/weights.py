"""Reading PyTorch files and checking the weights in them, with errors that name the file."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from splat_core.errors import UserError


def read_torch_file(path: Path, mmap: bool = False) -> Any:
    """The tensors and plain containers in a `torch.save` file. Nothing in the file is executed."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except FileNotFoundError as error:
        raise UserError(f"{path} does not exist.") from error
    except (pickle.UnpicklingError, RuntimeError, OSError, EOFError, KeyError, IndexError) as error:
        raise UserError(
            f"{path} cannot be read: it is damaged, or is not a PyTorch file of plain tensors. Fetch it again."
        ) from error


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
