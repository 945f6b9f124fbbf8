"""Which way is up, and the camera that a viewer starts at."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from splat_core.capture.placement import seen_depth
from splat_core.gaussians import Gaussians
from splat_core.view import View

Vector = Float[Tensor, "3"]
Similarity = Float[Tensor, "4 4"]

UPRIGHT_DISTANCE = 3.0
"""From the opening camera to the origin of an upright scene, which is about where web viewers put theirs."""
_ROLL_VARIANCE = 0.01  # Cameras whose sideways axes spread less than this tell nothing about the vertical.
_LOOKING_DOWN = 0.02  # Decides only where the photos' tops cancel, as in a drone's survey.
_ROLL_COST = 3.0  # Per radian, against distances in scene depths.
_OUTSIDE_SIZE, _OUTSIDE_FOCAL, _OUTSIDE_SLOPE = (800, 600), 700.0, 0.3
_CORE = 0.8  # The share of a scene's Gaussians that a camera outside it takes in.
_BESIDE = (0.5, 5.0)  # In the radius of that core.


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


def up_of(views: Sequence[View]) -> Vector:
    """People tilt a camera but keep it level, so up is at right angles to the sideways axes, near the photos' tops."""
    right, down, forward = _axes(views)
    spread = right.T @ right / len(views) + _ROLL_VARIANCE * torch.eye(3)
    up = torch.linalg.solve(spread, -(down + _LOOKING_DOWN * forward).mean(0))
    return normalize(up if up.norm() > 1e-6 else -down[0], dim=0)


def pose_distances(views: Sequence[View], gaussians: Gaussians) -> Float[Tensor, "views views"]:
    """About the angle by which the scene moves in the picture, from one view to another."""
    eyes = torch.stack([view.position for view in views]).double() / (_depth(views, gaussians) or 1.0)
    _, down, forward = _axes(views)
    poses = torch.cat([eyes, forward, down / 2], dim=1)
    return torch.cdist(poses, poses)


def _axes(views: Sequence[View]) -> Float[Tensor, "3 views 3"]:
    """Right, down and forward."""
    return torch.stack([view.world_to_camera[:3, :3] for view in views], dim=1).double()


def _depth(views: Sequence[View], gaussians: Gaussians) -> float | None:
    return seen_depth(views, gaussians.means[gaussians.opacities >= gaussians.opacities.median()])


def at_a_photo(gaussians: Gaussians, views: Sequence[View], up: Vector) -> Opening:
    """The level photo that is most like the others: the scene is best where they overlap."""
    right, down, forward = _axes(views)
    rolls = torch.atan2(right @ up, (-down @ up).clamp_min(0) + (forward @ up).abs()).abs()
    best = int((pose_distances(views, gaussians).mean(1) + _ROLL_COST * rolls).argmin())
    view, eye = views[best].with_square_pixels(), views[best].position.double()
    (fx, _, cx), (_, fy, cy), _ = view.intrinsics.tolist()
    # The subject is in the middle of the picture.
    middle = replace(view, intrinsics=torch.tensor([[2 * fx, 0, cx], [0, 2 * fy, cy], [0, 0, 1]]))
    target = eye + forward[best] * (_depth([middle], gaussians) or _depth(views, gaussians) or 1.0)
    return Opening(eye, target, -down[best], up, (fx, fy, cx, cy, view.width, view.height))


def from_outside(gaussians: Gaussians, up: Vector) -> Opening:
    """For a scene without cameras. Most tools put the origin among them, so that serves if it lies beside the scene.

    Otherwise the camera is a little above the scene's bulk, and far enough to take that in.
    """
    means = gaussians.means.double()
    centre = means.median(0).values
    distances = (means - centre).norm(dim=1) + gaussians.scales.amax(1)
    radius = distances.kthvalue(max(1, round(_CORE * len(means)))).values.clamp_min(1e-12)
    # COLMAP's first camera looks along +z.
    side = torch.tensor([0.0, -1, 0] if up[2].abs() > 0.9 else [0.0, 0, -1], dtype=torch.double)
    back = normalize(side + _OUTSIDE_SLOPE * up, dim=0)
    width, height = _OUTSIDE_SIZE
    eye = centre + back * radius * _OUTSIDE_FOCAL / (height / 2)
    if _BESIDE[0] < torch.linalg.cross(centre, up).norm() / radius < _BESIDE[1]:
        eye, back = torch.zeros_like(centre), normalize(-centre, dim=0)
    lens = (_OUTSIDE_FOCAL, _OUTSIDE_FOCAL, width / 2, height / 2, width, height)
    return Opening(eye, centre, normalize(up - back * (up @ back), dim=0), up, lens)
