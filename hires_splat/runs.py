"""Opening a run with its capture, wherever the two lie now."""

import contextlib
import io
from pathlib import Path
from typing import Any

import torch
import yaml

from splat_core.errors import UserError
from splat_core.host.checkpoints import all_checkpoints, read_checkpoint

_OUR_MARK = b":splat_core.host."  # Both methods' configs name classes there.


def load_run(scene: Path, capture: Path, device: torch.device) -> Any:
    """Its pipeline. `scene` is the run's folder or its config.yml."""
    path = scene / "config.yml" if scene.is_dir() else scene
    if not path.is_file() or _OUR_MARK not in path.read_bytes():
        raise UserError(
            f"{scene} is not a run of splatsure or rosplat, whose folder is outputs/NAME/METHOD/DATE or "
            "FOLDER/runs/METHOD. For another method, give the PLY file that `ns-export gaussian-splat` writes."
        )
    try:
        config = yaml.load(path.read_bytes(), yaml.Loader)
        config.relocate(path.resolve().parent, capture.resolve())
    except (yaml.YAMLError, AttributeError) as error:
        raise UserError(f"{path} is damaged: {error}") from error
    with contextlib.redirect_stdout(io.StringIO()):  # It would tell of the size that the run was trained at.
        pipeline = config.pipeline.setup(device=device, test_mode="test").eval()
    state = read_checkpoint(all_checkpoints(config.get_checkpoint_dir())[-1])
    pipeline.load_pipeline(state["pipeline"], state["step"])
    return pipeline
