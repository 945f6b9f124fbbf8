"""The camera that a viewer starts at, as an export notes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch.nn.functional import normalize

from splat_core.capture.viewpoints import Vector
from splat_core.geometry.transform import Similarity

UPRIGHT_DISTANCE = 3.0
"""From the opening camera to the origin of an upright scene, which is about where web viewers put theirs."""


@dataclass(frozen=True)
class Opening:
    """In double precision, since a capture may lie on a map's grid."""

    eye: Vector
    target: Vector
    """What the camera looks at, and orbits."""
    top: Vector
    """Towards the top of its picture."""
    up: Vector
    """The scene's."""
    lens: tuple[float, ...]
    """fx, fy, cx, cy, width and height, in pixels."""

    def moved(self, similarity: Similarity) -> Opening:
        linear, shift = similarity[:3, :3], similarity[:3, 3]
        top, up = (normalize(linear @ direction, dim=0) for direction in (self.top, self.up))
        return replace(self, eye=linear @ self.eye + shift, target=linear @ self.target + shift, top=top, up=up)

    def to_upright(self) -> Similarity:
        """To SPZ's axes, right, up and back, with the target at the origin and the camera on the side of +z."""
        back = normalize(self.eye - self.target, dim=0)
        # A camera that looks straight down has its picture's top ahead of it.
        behind = back if (back @ self.up).abs() < 0.999 else -self.top * (back @ self.up)
        right = normalize(torch.linalg.cross(self.up, behind), dim=0)
        linear = torch.stack([right, self.up, torch.linalg.cross(right, self.up)])
        similarity = torch.eye(4, dtype=torch.double)
        similarity[:3, :3] = linear * UPRIGHT_DISTANCE / (self.eye - self.target).norm()
        similarity[:3, 3] = -similarity[:3, :3] @ self.target
        return similarity

    def numbers(self) -> list[float]:
        return [*torch.cat([self.eye, self.target, self.top, self.up]).tolist(), *self.lens]

    @staticmethod
    def of_numbers(numbers: Sequence[float]) -> Opening:
        """Raises ValueError unless they describe a camera."""
        if len(numbers) != 18:
            raise ValueError("18 numbers are needed")
        eye, target, top, up = torch.tensor(numbers[:12], dtype=torch.double).view(4, 3)
        opening = Opening(eye, target, normalize(top, dim=0), normalize(up, dim=0), tuple(numbers[12:]))
        fx, fy, _, _, width, height = opening.lens
        if not (opening.to_upright().det() > 0 and all(0 < value < 1e9 for value in (fx, fy, width, height))):
            raise ValueError("not a camera")
        return opening
