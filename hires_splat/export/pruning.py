"""Which Gaussians an export leaves out, judged by what each adds to the training views and those between them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from splat_core.capture.viewpoints import at_blended_pose, pose_distances
from splat_core.gaussians import Gaussians
from splat_core.progress import progress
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
_SAMPLES_PER_GAUSSIAN, _FEWEST_SAMPLES = 2, 2**19  # Of a view. Fewer would save little.
_WIDEST_SPACING = 4.0  # In pixels. Even the smallest Gaussian then meets a sample in about every second view.


def pruned(
    gaussians: Gaussians, views: Sequence[View], antialiased: bool, device: torch.device | str = "cpu"
) -> Gaussians:
    """Without views, only what is too faint for any renderer goes. `device` draws them."""
    gaussians = gaussians[gaussians.opacities >= MIN_ALPHA]
    if not views or not len(gaussians):
        return gaussians
    distinct = _distinct(views, gaussians)
    shapes = replace(gaussians, colors=gaussians.colors[:, :0]).map(lambda part: part.to(device))
    return gaussians[_are_kept(shapes, distinct + _between(distinct, gaussians), antialiased).cpu()]


def _are_kept(gaussians: Gaussians, places: Sequence[View], antialiased: bool) -> Bool[Tensor, " n"]:
    _, middle, longest = gaussians.scales.sort(1).values.unbind(1)
    masses = 2 * math.pi * middle * longest * gaussians.opacities
    is_seen, is_needed = torch.zeros(2, len(gaussians), dtype=torch.bool, device=longest.device)
    nearest = torch.full_like(longest, torch.inf)
    for place in progress(places, "Pruning", len(places)):
        view = place.to(longest.device)
        with_margin, within = _pixels_painted(gaussians, view, antialiased)
        distances = (gaussians.means - view.position).norm(dim=1)
        in_full = masses * (view.intrinsics[0, 0] / distances) ** 2  # If it faced the camera, with nothing in front.
        is_seen |= with_margin > _LEAST_PIXELS
        is_needed |= within > (_LEAST_SHARE_SEEN * in_full).clamp(max=_LEAST_SHARE_OF_PHOTO * view.width * view.height)
        nearest = nearest.minimum(distances)
    return is_seen & (is_needed | (longest < _BLOB_SIZE * nearest))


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
    """Each one's blending weights, summed over the view with its margin, and without: its colour's gradient.

    Of a view with far more pixels than the scene has detail, a coarser grid is sampled, with the Gaussians unchanged.
    """
    wanted = max(_SAMPLES_PER_GAUSSIAN * len(gaussians), _FEWEST_SAMPLES)
    spacing = min(max(1.0, math.sqrt(view.width * view.height / wanted)), _WIDEST_SPACING)
    grid = view.resized(round(view.width / spacing), round(view.height / spacing))
    across, down = (math.ceil(_MARGIN * side) for side in (grid.width, grid.height))
    intrinsics = grid.intrinsics + grid.intrinsics.new_tensor([[0, 0, across], [0, 0, down], [0, 0, 0]])
    wider = View(grid.world_to_camera, intrinsics, grid.width + 2 * across, grid.height + 2 * down)
    colors = torch.zeros_like(gaussians.means, requires_grad=True)
    options = RenderOptions(antialiased=antialiased, dilation=RenderOptions.dilation / spacing**2)
    image = render(replace(gaussians, colors=colors), wider, options).color
    counted = torch.zeros_like(image)
    counted[..., 0] = counted[down:-down, across:-across, 1] = spacing**2
    return torch.autograd.grad(image, colors, counted)[0].T[:2]
