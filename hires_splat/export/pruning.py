"""Which Gaussians an export leaves out, judged by what each adds to the training views and those between them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from hires_splat.progress import progress
from splat_core.capture.viewpoints import at_blended_pose, pose_distances
from splat_core.gaussians import Gaussians
from splat_core.render import RenderOptions, render
from splat_core.render.records import MIN_ALPHA
from splat_core.view import View

_MARGIN = 0.1
"""Of a photo's size, on each side: views between the photos see a little past them."""
_SAME_POSE = 0.03  # Well within that margin. A video has many such frames, and one stands for them all.
_NEIGHBOURS = 6
_WIDEST_GAP = 1.5  # About a quarter turn. Cameras that are further apart show different things.
_LEAST_PIXELS = 0.2
"""What a Gaussian must add to some view."""
_BLOB_SIZE = 0.02
"""As a share of the distance to the nearest camera. A blob is many pixels wide even there."""
_LEAST_SHARE_SEEN = 0.1
"""A blob of which no photo shows this much was never fitted: it lies behind a surface or past the photos' edges."""
_LEAST_SHARE_OF_PHOTO = 3e-5
"""Such a blob stays all the same if it paints this much of a photo, as those of a sky do."""


def pruned(gaussians: Gaussians, views: Sequence[View], antialiased: bool) -> Gaussians:
    """Without views, only what is too faint for any renderer goes."""
    gaussians = gaussians[gaussians.opacities >= MIN_ALPHA]
    if not views or not len(gaussians):
        return gaussians
    _, middle, longest = gaussians.scales.sort(1).values.unbind(1)
    masses = 2 * math.pi * middle * longest * gaussians.opacities
    is_seen, is_needed = torch.zeros(2, len(gaussians), dtype=torch.bool)
    nearest, distinct = torch.full_like(longest, torch.inf), _distinct(views, gaussians)
    places = distinct + _between(distinct, gaussians)
    for view in progress(places, "Pruning", len(places)):
        with_margin, within = _pixels_painted(gaussians, view, antialiased)
        distances = (gaussians.means - view.position).norm(dim=1)
        in_full = masses * (view.intrinsics[0, 0] / distances) ** 2  # If it faced the camera, with nothing in front.
        is_seen |= with_margin > _LEAST_PIXELS
        is_needed |= within > (_LEAST_SHARE_SEEN * in_full).clamp(max=_LEAST_SHARE_OF_PHOTO * view.width * view.height)
        nearest = nearest.minimum(distances)
    return gaussians[is_seen & (is_needed | (longest < _BLOB_SIZE * nearest))]


def _distinct(views: Sequence[View], gaussians: Gaussians) -> list[View]:
    lenses = torch.stack([view.intrinsics[:2].flatten() / view.width for view in views]).double()
    is_same = pose_distances(views, gaussians) + torch.cdist(lenses, lenses) < _SAME_POSE
    kept: list[int] = []
    for index in range(len(views)):
        if not is_same[index, kept].any():
            kept.append(index)
    return [views[index] for index in kept]


def _between(views: Sequence[View], gaussians: Gaussians) -> list[View]:
    """Halfway across each gap that the margins leave, between two views that have no third between them."""
    distances = pose_distances(views, gaussians)
    poses = [view.world_to_camera.inverse()[:3] for view in views]
    pairs = set()
    for index, row in enumerate(distances):
        gaps, near = row.topk(min(len(views), 1 + _NEIGHBOURS), largest=False)
        has_third = (distances[near].maximum(row) < gaps[:, None]).any(1)
        is_open = (gaps > _MARGIN) & (gaps < _WIDEST_GAP) & ~has_third
        pairs |= {(min(index, other), max(index, other)) for other in near[is_open].tolist()}
    return [at_blended_pose(views[one], (poses[one] + poses[other]) / 2) for one, other in sorted(pairs)]


@torch.enable_grad()
def _pixels_painted(gaussians: Gaussians, view: View, antialiased: bool) -> Float[Tensor, "2 n"]:
    """Each one's blending weights, summed over the view with its margin, and without: its colour's gradient."""
    across, down = (math.ceil(_MARGIN * side) for side in (view.width, view.height))
    intrinsics = view.intrinsics + torch.tensor([[0, 0, across], [0, 0, down], [0, 0, 0]])
    wider = View(view.world_to_camera, intrinsics, view.width + 2 * across, view.height + 2 * down)
    colors = torch.zeros(len(gaussians), 3, requires_grad=True)
    image = render(replace(gaussians, colors=colors), wider, RenderOptions(antialiased=antialiased)).color
    counted = torch.zeros_like(image)
    counted[..., 0] = counted[down:-down, across:-across, 1] = 1
    return torch.autograd.grad(image, colors, counted)[0].T[:2]
