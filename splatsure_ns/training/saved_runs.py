"""The scene of either method's run, from its checkpoint alone: neither its capture nor nerfstudio is needed."""

from pathlib import Path
from typing import Any

from splat_core.errors import UserError
from splat_core.gaussians import Gaussians
from splat_core.host.checkpoints import activated, all_checkpoints, read_checkpoint
from splat_core.ply import whole
from splatsure_ns.training.smoothing import smoothed


def newest_state(run: Path, called: str) -> dict[str, Any]:
    """`called` names the run in a message."""
    if not (found := all_checkpoints(run / "nerfstudio_models")):
        raise UserError(
            f"{called} holds no checkpoint. A run's folder is outputs/NAME/METHOD/DATE or FOLDER/runs/METHOD."
        )
    return read_checkpoint(found[-1])


def scene_of(state: dict[str, Any]) -> Gaussians:
    """In the frame that it was trained in, without its broken Gaussians."""
    model = state["pipeline"]
    scene = activated({name.removeprefix("_model.gauss_params."): value for name, value in model.items()})
    if len(variances := model.get("_model.smoothing_variances", ())):
        scene = smoothed(scene, variances)
    return whole(scene)
