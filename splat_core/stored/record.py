"""What a checkpoint remembers of its capture: a scene means nothing in another frame, nor a score in another split."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from splat_core.capture.digests import camera_digest
from splat_core.capture.frame import Frame
from splat_core.capture.lens import Lens
from splat_core.capture.placement import Placement
from splat_core.errors import UserError
from splat_core.images.resampling import resize_bytes

_POSE_TOLERANCE = 2e-3  # Above the rounding of a file saved again, and about a pixel.
_COLOR_TOLERANCE = 12  # Levels of 255 in a thumbnail, which compressing or sharpening a photo hardly changes.
_THUMBNAILS, _THUMBNAIL_SIZE = 3, (8, 8)


@dataclass(frozen=True)
class CaptureRecord:
    placement: Placement
    split: dict[str, list[str]]
    """The names in train, val and test."""
    poses: Mapping[str, Float[Tensor, "3 4"]]
    """By name, after the placement."""
    factor: float
    model: str | None
    """The COLMAP model's folder within the capture."""
    lenses: Mapping[str, Lens] = field(default_factory=dict)
    rounded_poses: Mapping[str, Float[Tensor, "3 4"]] = field(default_factory=dict)
    """Those that a run of format 1 was fitted to, which stand in for `poses`."""
    held_out_scenes: tuple[str, ...] = ()
    """In a folder of captures. The rest of this record describes the first."""
    scale: int = 1
    """How many times larger than the inputs the scene is rendered."""
    thumbnails: Mapping[str, UInt8[Tensor, "8 8 3"]] = field(default_factory=dict)
    sources: tuple[str, ...] = ()
    """Digests of the photos that it was trained on, and of those that went into its starting scene."""

    def state(self) -> dict[str, Any]:
        """Tensors and plain values."""
        rotation, origin, scale = astuple(self.placement)
        placement = torch.from_numpy(rotation), torch.from_numpy(origin), float(scale)
        poses = list(self.poses), torch.stack([*self.poses.values()])
        lenses = {name: astuple(lens) for name, lens in self.lenses.items()}
        return vars(self) | {"placement": placement, "poses": poses, "lenses": lenses}

    @staticmethod
    def of_state(state: dict[str, Any]) -> CaptureRecord:
        rotation, origin, scale = state["placement"]
        placement = Placement(rotation.numpy(), origin.numpy(), scale)
        plain = {name: value for name, value in state.items() if name not in ("placement", "poses", "lenses")}
        lenses = {name: Lens(*values) for name, values in state["lenses"].items()}
        return CaptureRecord(placement, poses=dict(zip(*state["poses"], strict=True)), lenses=lenses, **plain)

    def with_sources(self, digests: frozenset[str]) -> CaptureRecord:
        return replace(self, sources=tuple(sorted(digests.union(self.sources))))

    def all_sources(self) -> frozenset[str]:
        """Before format 4 none were stored, but the training cameras tell."""
        of_cameras = (camera_digest(name, self.poses[name], self.placement) for name in self.split["train"])
        return frozenset(self.sources).union(of_cameras)

    def check_cameras(self, poses: Mapping[str, Tensor], root: Path) -> None:
        """Photos may have been added or removed, and a few moved."""
        shared = poses.keys() & self.poses.keys()
        if 2 * len(shared) < len(self.poses):
            raise another_capture(root, f"it has only {len(shared)} of the run's {len(self.poses)} photos")
        shifts = torch.stack([(poses[name] - self.poses[name]).abs().max() for name in shared])
        if 2 * (shifts > _POSE_TOLERANCE).sum() >= len(shared):
            raise another_capture(root, "its cameras stand elsewhere")

    def differs(self, name: str, pose: Tensor, lens: Lens) -> bool:
        """Whether the capture now gives one of the run's photos another camera."""
        if name not in self.lenses:
            return False
        then, now = (np.hstack(astuple(each)) for each in (self.lenses[name], lens))
        return bool(
            (pose - self.poses[name]).abs().max() > _POSE_TOLERANCE or np.abs(then - now).max() > _POSE_TOLERANCE
        )

    def check_photos(self, frames: Sequence[Frame], root: Path) -> None:
        known = [frame for frame in frames if frame.name in self.thumbnails]
        changes = [(_thumbnail(frame).float() - self.thumbnails[frame.name]).abs().mean() for frame in known]
        if 2 * sum(change > _COLOR_TOLERANCE for change in changes) > len(known):
            raise another_capture(root, "its photos show something else")


def thumbnails_of(frames: Sequence[Frame]) -> dict[str, UInt8[Tensor, "8 8 3"]]:
    return {frame.name: _thumbnail(frame) for frame in frames[:: -(-len(frames) // _THUMBNAILS)]}


def _thumbnail(frame: Frame) -> UInt8[Tensor, "8 8 3"]:
    return resize_bytes(frame.read().rgb, _THUMBNAIL_SIZE)


def another_capture(root: Path, sign: str) -> UserError:
    return UserError(
        f"{root} is not the capture that this run was trained on: {sign}. Give the run its own capture, or start a new "
        "run without --load-dir."
    )
