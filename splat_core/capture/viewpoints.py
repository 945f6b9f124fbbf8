"""What the cameras tell together: which way is up, and how far apart their views are."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from splat_core.capture.placement import seen_depth
from splat_core.gaussians import Gaussians
from splat_core.view import View

Vector = Float[Tensor, "3"]

_ROLL_VARIANCE = 0.01  # Cameras whose sideways axes spread less than this tell nothing about the vertical.
_LOOKING_DOWN = 0.02  # Decides only where the photos' tops cancel, as in a drone's survey.


def up_of(views: Sequence[View]) -> Vector:
    """People tilt a camera but keep it level, so up is at right angles to the sideways axes, near the photos' tops."""
    right, down, forward = axes_of(views)
    spread = right.T @ right / len(views) + _ROLL_VARIANCE * torch.eye(3)
    up = torch.linalg.solve(spread, -(down + _LOOKING_DOWN * forward).mean(0))
    return normalize(up if up.norm() > 1e-6 else -down[0], dim=0)


def pose_distances(views: Sequence[View], gaussians: Gaussians) -> Float[Tensor, "views views"]:
    """About the angle by which the scene moves in the picture, from one view to another."""
    eyes = torch.stack([view.position for view in views]).double() / (solid_depth(views, gaussians) or 1.0)
    _, down, forward = axes_of(views)
    poses = torch.cat([eyes, forward, down / 2], dim=1)
    return torch.cdist(poses, poses)


def axes_of(views: Sequence[View]) -> Float[Tensor, "3 views 3"]:
    """Right, down and forward."""
    return torch.stack([view.world_to_camera[:3, :3] for view in views], dim=1).double()


def solid_depth(views: Sequence[View], gaussians: Gaussians) -> float | None:
    return seen_depth(views, gaussians.means[gaussians.opacities >= gaussians.opacities.median()])
