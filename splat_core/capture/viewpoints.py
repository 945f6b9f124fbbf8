"""What the cameras tell together: which way is up, how far apart their views are, and what lies between."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation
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


def at_blended_pose(lens: View, camera_to_world: Float[Tensor, "3 4"]) -> View:
    """A blend of rotations is none itself, so this takes the nearest."""
    pose = torch.eye(4, dtype=torch.double)
    pose[:3, :3] = torch.from_numpy(Rotation.align_vectors(camera_to_world[:, :3].T.numpy(), np.eye(3))[0].as_matrix())
    pose[:3, 3] = camera_to_world[:, 3]
    return replace(lens, world_to_camera=pose.inverse().to(lens.intrinsics))


def axes_of(views: Sequence[View]) -> Float[Tensor, "3 views 3"]:
    """Right, down and forward."""
    return torch.stack([view.world_to_camera[:3, :3] for view in views], dim=1).double()


def solid_depth(views: Sequence[View], gaussians: Gaussians) -> float | None:
    return seen_depth(views, gaussians.means[gaussians.opacities >= gaussians.opacities.median()])
