"""A run's folder: its checkpoint, options and frame. Neither its capture nor nerfstudio is needed."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import yaml
from jaxtyping import Float
from torch import Tensor

from splat_core.errors import UserError
from splat_core.files.json_files import read_json_object
from splat_core.geometry.transform import Similarity, is_similarity
from splat_core.stored.checkpoints import all_checkpoints, read_checkpoint
from splat_core.stored.record import CaptureRecord

CHECKPOINT_FOLDER = "nerfstudio_models"
CLASS = "__class__"
"""The key under which stored options name their config's class."""
_OUR_MARK = b":splat_core.host."  # Both methods' configs name classes there.
_WHAT_A_RUN_IS = (
    "A run's folder is outputs/NAME/METHOD/DATE or FOLDER/runs/METHOD. For another method than splatsure or rosplat, "
    "give the PLY file that `ns-export gaussian-splat` writes."
)


@dataclass(frozen=True)
class Run:
    checkpoint: Path

    @staticmethod
    def at(path: Path, option: str = "") -> Run:
        """From its folder, config.yml or folder of checkpoints, the newest one. `option` is what named the path."""
        if path.suffix.lower() in (".yml", ".yaml"):
            path = path.parent
        if path.is_file():
            return Run(path)
        folders = [path, path / CHECKPOINT_FOLDER, *sorted(path.glob("*/"))]  # --relative-model-dir may rename it.
        if not (found := next(filter(None, map(all_checkpoints, folders)), None)):
            raise UserError(f"{option} {path} holds no checkpoint, so it is not a run. {_WHAT_A_RUN_IS}".lstrip())
        return Run(found[-1])

    @property
    def folder(self) -> Path:
        return self.checkpoint.absolute().parent.parent

    @property
    def transform(self) -> Path:
        return self.folder / "dataparser_transforms.json"

    @cached_property
    def state(self) -> dict[str, Any]:
        return read_checkpoint(self.checkpoint)

    def tensors(self, part: str = "") -> dict[str, Tensor]:
        """The model's, or those of a part of it such as "photos.", by their names within that."""
        prefix, stored = f"_model.{part}", self.state["pipeline"]
        return {name.removeprefix(prefix): value for name, value in stored.items() if name.startswith(prefix)}

    @cached_property
    def record(self) -> CaptureRecord | None:
        """Format 1 has none. It is a copy, off the file, which a later save removes."""
        return CaptureRecord.of_state(copy.deepcopy(self.state["capture"])) if "capture" in self.state else None

    def option(self, name: str, default: Any = None) -> Any:
        """By a name such as "pipeline.model.recipe". An old run lacks newer options, and a lone checkpoint all."""
        value: Any = self.options
        for key in name.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return default if value is None else value

    @cached_property
    def options(self) -> dict[str, Any]:
        if not (path := self.folder / "config.yml").is_file():
            return {}
        options = read_options(path)
        if _OUR_MARK not in path.read_bytes():
            raise UserError(f"{self.folder} is not a run of ours. {_WHAT_A_RUN_IS}")
        if not {"pipeline", "vis"} <= options.keys():  # The latter comes last.
            raise _damaged(path)
        return options


def similarity_of(transform: Float[Tensor, "3 4"], scale: float) -> Similarity:
    return torch.cat([scale * transform.double(), torch.eye(4, dtype=torch.double)[3:]])


def read_run_transform(path: Path) -> Similarity:
    content = read_json_object(path)
    try:
        transform = torch.tensor(content["transform"], dtype=torch.double)[:3].view(3, 4)
        similarity = similarity_of(transform, float(content["scale"]))
    except (KeyError, TypeError, ValueError, IndexError, RuntimeError) as error:
        raise UserError(f'{path} must hold a 3x4 "transform" and a "scale", as a run writes them.') from error
    if not is_similarity(similarity):
        raise UserError(f"{path} must hold a rotation, a shift and a positive scale.")
    return similarity


def read_options(path: Path) -> dict[str, Any]:
    """A config.yml as plain values. nerfstudio's own loader would import and call whatever the file names."""
    try:
        return dict(yaml.load(path.read_bytes(), _PlainLoader))
    except (OSError, yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged. If you move it away, the run's checkpoint is read with the default options.")


class _PlainLoader(yaml.SafeLoader):
    def python_object(self, tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True) | {CLASS: tag.partition(":")[2]}
        if isinstance(node, yaml.SequenceNode):
            items = self.construct_sequence(node, deep=True)
            return Path(*items) if tag.startswith("object/apply:pathlib.") else tuple(items)
        return None


_PlainLoader.add_multi_constructor("tag:yaml.org,2002:python/", _PlainLoader.python_object)
