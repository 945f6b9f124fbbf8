"""Where a capture stands in the frame that we train in, which single precision and the renderer must suit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from splat_core.capture.listing import Poses
from splat_core.view import View

USUAL_DEPTH = 0.9
FIT_DEPTHS = (0.3, 16.0)
"""Splatfacto's rates and size thresholds, and the near plane, are meant for surfaces about this far away."""
FARTHEST_CENTRE = 30.0
"""In depths. Each factor of two further costs a bit of precision."""
_CELLS, _MOST_VIEWS, _MOST_POINTS = 8, 32, 200_000


@dataclass(frozen=True)
class Placement:
    """A point x of the capture goes to scale · rotation · (x − origin), in double precision."""

    rotation: Float[np.ndarray, "3 3"]
    origin: Float[np.ndarray, "3"]
    scale: float

    @staticmethod
    def around(poses: Poses) -> Placement:
        """Most cameras within about a unit of the origin, whatever a few others do."""
        centre = np.median(poses[:, :3, 3], axis=0)
        distances = np.linalg.norm(poses[:, :3, 3] - centre, axis=1)
        return Placement(np.eye(3), centre, 1 / float(np.median(distances) or distances.max() or 1))

    def points(self, positions: Float[np.ndarray, "n 3"]) -> Float[Tensor, "n 3"]:
        return torch.from_numpy(self.scale * (positions - self.origin) @ self.rotation.T).float()

    def poses(self, poses: Poses) -> Float[Tensor, "n 3 4"]:
        rotations = torch.from_numpy(self.rotation @ poses[:, :3, :3]).float()
        return torch.cat([rotations, self.points(poses[:, :3, 3])[..., None]], dim=2)

    def way_back(self) -> Float[Tensor, "4 4"]:
        """The similarity to the capture's own coordinates."""
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = np.linalg.inv(self.rotation) / self.scale, self.origin
        return torch.from_numpy(matrix)

    def suited(self, poses: Poses, depth: float, may_scale: bool, may_centre: bool) -> Placement:
        """Unchanged if it suits what the cameras see, `depth` away in the capture's units."""
        scale = (
            self.scale if not may_scale or FIT_DEPTHS[0] <= depth * self.scale <= FIT_DEPTHS[1] else USUAL_DEPTH / depth
        )
        centre = Placement.around(poses).origin
        is_astray = scale != self.scale or np.linalg.norm(centre - self.origin) > FARTHEST_CENTRE * depth
        return replace(self, origin=centre if may_centre and is_astray else self.origin, scale=scale)


def seen_depth(views: Sequence[View], points: Float[Tensor, "n 3"]) -> float | None:
    """The usual depth of what is in sight. In each part of a view, the nearest point hides the rest."""
    points, depths = points[:: 1 + len(points) // _MOST_POINTS], []
    for view in views[:: 1 + len(views) // _MOST_VIEWS]:
        cells, z = in_sight(view.resized(_CELLS, _CELLS), points)[1:]
        if len(z):
            nearest = z.new_full((_CELLS**2,), torch.inf).scatter_reduce(0, cells, z, "amin")
            depths.append(nearest[nearest.isfinite()].median())
    return torch.stack(depths).median().item() if depths else None


def in_sight(
    view: View, points: Float[Tensor, "n 3"]
) -> tuple[Bool[Tensor, " n"], Int[Tensor, " seen"], Float[Tensor, " seen"]]:
    """Which points lie in the image, the numbers of their pixels row by row, and their depths."""
    pixels, depths = view.project(points)
    seen = (depths > 0) & (pixels >= 0).all(1) & (pixels[:, 0] < view.width) & (pixels[:, 1] < view.height)
    columns, rows = pixels[seen].long().unbind(1)
    return seen, rows * view.width + columns, depths[seen]
