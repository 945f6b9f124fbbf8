"""Finding the checkpoint and the backbone options of a `rosplat` run whose weights are to be used again."""

from pathlib import Path
from typing import Any

import yaml
from yaml.constructor import SafeConstructor

from splat_core.errors import UserError
from splat_core.host.checkpoints import all_checkpoints

CHECKPOINT_FOLDER = "nerfstudio_models"


def newest_checkpoint(folder: Path) -> Path:
    """Of a run's folder, or of the folder of checkpoints in it."""
    if not (found := all_checkpoints(folder) or all_checkpoints(folder / CHECKPOINT_FOLDER)):
        raise UserError(
            f"The backbone's weights {folder} are a folder with no checkpoint. Give a file of weights, or the folder "
            "of a rosplat run, which holds its config.yml."
        )
    return found[-1]


def stored_options(checkpoint: Path) -> dict[str, Any]:
    """The plain values among the run's backbone options. Empty for a checkpoint that was copied out of its run."""
    path = checkpoint.parent.parent / "config.yml"
    if checkpoint.parent.name != CHECKPOINT_FOLDER or not path.is_file():
        return {}
    try:
        # The file names Python objects, which loading would import and call. Composing only parses it.
        node = yaml.compose(path.read_bytes(), Loader=yaml.SafeLoader)
        for key in ("pipeline", "model", "backbone"):
            node = _entries(node).get(key)
        scalars = {key: value for key, value in _entries(node).items() if isinstance(value, yaml.ScalarNode)}
        return {key: SafeConstructor().construct_object(value) for key, value in scalars.items()}
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(
            f"{path} cannot be read ({error}). Copy the checkpoint elsewhere, and give the backbone's options yourself."
        ) from error


def _entries(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return {key.value: value for key, value in pairs if isinstance(key, yaml.ScalarNode)}
