"""A capture as its files state it: any format, its own coordinates, and full precision."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import Float

from splat_core.capture.lens import Lens
from splat_core.capture.points import FilePoints
from splat_core.errors import UserError
from splat_core.images.resampling import Size

Poses = Float[np.ndarray, "*batch 4 4"]
OTHER_AXES = np.diag([1.0, -1.0, -1.0, 1.0])
"""On the right of a camera-to-world matrix, turns OpenCV's axes into nerfstudio's, and back."""


@dataclass(frozen=True)
class Shot:
    path: Path
    mask_path: Path | None
    camera_to_world: Poses
    """In nerfstudio's axes."""
    lens: Lens
    size: Size


@dataclass(frozen=True)
class Listing:
    source: Path
    """The file or folder that holds the cameras."""
    shots: list[Shot]
    lists: dict[str, list[int]] = field(default_factory=dict)
    """Whichever of the splits train, val and test the capture states."""
    points: FilePoints | None = None
    applied_transform: Poses = field(default_factory=lambda: np.eye(4))
    applied_scale: float = 1.0
    """These two, in turn, led from an earlier tool's coordinates to the file's."""
    orientation: str | None = None
    """The capture's own choice of nerfstudio's orientation method."""
    unposed: int = 0
    """Photos that lie beside the others, but have no camera."""
    points_file: Path | None = None
    """The PLY file that `points` come from, if any."""

    @property
    def poses(self) -> Poses:
        return np.stack([shot.camera_to_world for shot in self.shots])


def joined(splits: dict[str, list[Shot]]) -> tuple[list[Shot], dict[str, list[int]]]:
    """The shots of all splits, and each split's places among them."""
    shots: list[Shot] = []
    lists = {}
    for split, more in splits.items():
        lists[split] = list(range(len(shots), len(shots) + len(more)))
        shots += more
    return shots, lists


def places_of(paths: list[Path], shots: list[Shot], source: Path) -> list[int]:
    """The shots that a split's list names."""
    wanted = set(paths)
    if unknown := wanted - {shot.path for shot in shots}:
        raise UserError(f"{source} lists {min(unknown)} in a split, but it has no camera. Remove it from that list.")
    return [place for place, shot in enumerate(shots) if shot.path in wanted]
