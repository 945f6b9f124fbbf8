"""Filling in what the checkpoints of formats 1 and 2 lack."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from splat_core.stored.run import Run
from splatsure_ns.training.supervision import WEIGHT_MAPS

if TYPE_CHECKING:
    from splatsure_ns.model import SplatsureModel

_SINCE_FORMAT_3 = ("photos.", "free_exposure.", "trained_range", "landmarks", "camera_optimizer.")


def migrated(state: dict[str, Tensor], model: SplatsureModel, run: Run | None) -> dict[str, Tensor]:
    """They modelled no camera. A new model's blank entries say just that."""
    if "_model.scored.scores" not in state or "_model.landmarks" in state:
        return state
    blanks = {name: value for name, value in model.state_dict().items() if name.startswith(_SINCE_FORMAT_3)}
    if "_model.weight_floor" not in state:
        has_floor = len(state["_model.scored.scores"]) and model.recipe.sr_weighting == "selective"
        blanks["weight_floor"] = torch.tensor([_floor_of_format_1(model, run)] if has_floor else [])
    return {f"_model.{name}": value for name, value in blanks.items()} | state


def _floor_of_format_1(model: SplatsureModel, run: Run | None) -> float:
    """It was not stored, but no weight map goes below it."""
    if model.config.weight_floor is not None:
        return model.config.weight_floor
    maps = (run.folder / WEIGHT_MAPS).glob("[!.]*.png") if run else ()
    return min((np.array(Image.open(path)).min().item() / 255 for path in maps), default=0.0)
