"""Choosing the camera that a viewer starts at."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch.nn.functional import normalize

from splat_core.capture.viewpoints import Vector, axes_of, pose_distances, solid_depth
from splat_core.gaussians import Gaussians
from splat_core.stored.opening import Opening
from splat_core.view import View

_ROLL_COST = 3.0  # Per radian, against distances in scene depths.
_OUTSIDE_SIZE, _OUTSIDE_FOCAL, _OUTSIDE_SLOPE = (800, 600), 700.0, 0.3
_CORE = 0.8  # The share of a scene's Gaussians that a camera outside it takes in.
_BESIDE = (0.5, 5.0)  # In the radius of that core.


def at_a_photo(gaussians: Gaussians, views: Sequence[View], up: Vector) -> Opening:
    """The level photo that is most like the others: the scene is best where they overlap. Pixels must be square."""
    right, down, forward = axes_of(views)
    rolls = torch.atan2(right @ up, (-down @ up).clamp_min(0) + (forward @ up).abs()).abs()
    best = int((pose_distances(views, gaussians).mean(1) + _ROLL_COST * rolls).argmin())
    view, eye = views[best], views[best].position.double()
    (fx, _, cx), (_, fy, cy), _ = view.intrinsics.tolist()
    # The subject is in the middle of the picture.
    middle = replace(view, intrinsics=torch.tensor([[2 * fx, 0, cx], [0, 2 * fy, cy], [0, 0, 1]]))
    target = eye + forward[best] * (solid_depth([middle], gaussians) or solid_depth(views, gaussians) or 1.0)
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
