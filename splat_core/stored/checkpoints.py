"""Checkpoint files, named as the host's commands expect them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from splat_core.errors import UserError
from splat_core.files.atomic import atomic_write
from splat_core.files.torch_files import read_torch_file
from splat_core.gaussians import Gaussians
from splat_core.render.records import MAX_SH_DEGREE

FORMAT_VERSION = 4


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / f"step-{step:09d}.ckpt"


def all_checkpoints(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("step-" + "[0-9]" * 9 + ".ckpt"))


def step_of(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Mapped, so that a look at one entry is quick."""
    state = read_torch_file(path, "Name an earlier checkpoint, or train again.", mmap=True)
    if not isinstance(state, dict) or not {"pipeline", "steps_done"} <= state.keys():
        raise UserError(f"{path} is not a checkpoint of splatsure or rosplat.")
    if (version := int(state["pipeline"].get("_model.format_version", 0))) > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, from a newer release. Upgrade hires-splat.")
    return state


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


def activated(stored: Mapping[str, Tensor] | nn.ParameterDict, sh_degree: int = MAX_SH_DEGREE) -> Gaussians:
    """From Splatfacto's parameters, with harmonics up to `sh_degree`."""
    colors, rest = stored["features_dc"][:, None], stored["features_rest"]
    if higher := min((sh_degree + 1) ** 2 - 1, rest.shape[1]):
        colors = torch.cat([colors, rest if higher == rest.shape[1] else rest[:, :higher]], dim=1)
    opacities = stored["opacities"].sigmoid().squeeze(1)
    return Gaussians(stored["means"], stored["quats"], stored["scales"].exp(), opacities, colors)
