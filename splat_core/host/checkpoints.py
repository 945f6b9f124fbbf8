"""Checkpoint files, named as the host's commands expect them."""

from pathlib import Path
from typing import Any

import torch

from splat_core.errors import UserError
from splat_core.files.atomic import atomic_write


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / f"step-{step:09d}.ckpt"


def all_checkpoints(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("step-*.ckpt"))


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    try:
        # The partial file stays out of the folder, since the host takes every file there for a checkpoint.
        with atomic_write(path, scratch_dir=path.parent.parent) as file:
            torch.save(state, file)
    except (OSError, RuntimeError) as error:  # torch reports a failed write as the latter.
        raise UserError(
            f"{path} could not be written ({error.__context__ or error}). Earlier checkpoints are whole: free some "
            f"space, then resume with --load-config {path.parent.parent / 'config.yml'}"
        ) from error
