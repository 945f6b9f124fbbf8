"""Finding close surfaces that the sparse points miss, such as plain ground, by sweeping small copies of the photos."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch
from jaxtyping import Float
from torch import Tensor

from rosplat_ns.backbones.interface import PosedImages
from rosplat_ns.backbones.sweep import SweepBackbone, load_sweep
from rosplat_ns.inputs.depth_range import depth_quantiles
from splat_core.geometry.cameras import image_grid, reproject, sample
from splat_core.view import View

SWEPT_VIEWS, SWEPT_PIXELS = 40, 96 * 64
FEWEST_PIXELS = 64 * 64
"""The sweep starts at an eighth of the size, where a smaller photo has too little to match."""
REACH = 4.0
"""How many times nearer than the present limit the sweep looks."""
LEAST_CONFIDENCE, TOLERANCE, CONFIRMATIONS = 0.3, 0.03, 2
NEAREST_SHARE, MARGIN = 0.002, 0.8
"""The share is small, since few views see a close thing and few confirmed points are wrong."""


@cache
def _network() -> SweepBackbone:
    with torch.random.fork_rng(devices=[]):  # Building it draws weights, which the file then replaces.
        return load_sweep().eval()


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def confirmed_points(inputs: PosedImages) -> Float[Tensor, "points 3"]:
    """The points that several views find alike, when allowed to look far nearer than `depth_range`. On the CPU."""
    geometry = _network().find_geometry(replace(inputs, depth_range=inputs.depth_range / torch.tensor([REACH, 1])))
    cameras, depth, witnesses = geometry.cameras, geometry.depth[:, 0], geometry.witnesses
    sure = geometry.confidence[:, 0] > LEAST_CONFIDENCE
    where, z, inside = reproject(cameras, depth, cameras[witnesses])
    theirs = sample((depth * sure)[witnesses.flatten(), None], where.flatten(0, 1), "nearest").view_as(z)
    agreeing = (inside & ((theirs - z).abs() < TOLERANCE * z)).sum(1)
    confirmed = sure & (agreeing >= min(CONFIRMATIONS, witnesses.shape[1]))
    rays = cameras.rays(image_grid(depth.shape[1], depth.shape[2], depth.device))
    return (cameras.positions[..., None] + rays * depth.flatten(1)[:, None]).mT[confirmed.flatten(1)]


def pull_in(
    depth_range: Float[Tensor, "views 2"], views: Sequence[View], points: Float[Tensor, "points 3"]
) -> Float[Tensor, "views 2"]:
    """Each near limit moves in front of the `points` in that view's sight, and never out."""
    near, far = depth_range.T
    found = MARGIN * depth_quantiles(views, points, [NEAREST_SHARE])[:, 0]
    return torch.stack([near.fmin(found.clamp(min=near / REACH)), far], dim=1)
