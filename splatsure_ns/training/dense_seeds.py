"""More starting points, where the sparse ones leave gaps.

Feature matching finds nothing on plain walls or blurred backgrounds. Training then paints those with whatever
Gaussians are near, at the wrong depth, and they become floaters in other views. A coarse plane sweep does better.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from splat_core.capture.pixels import Pixels
from splat_core.capture.points import Points
from splat_core.view import View

MAX_VIEWS = 64
_CELLS = 1200  # In each view; a cell gives at most one point.
_CELL = 2  # Matched pixels along a cell's side.
_PLANES = 64
_NEIGHBOURS = 4
_UNSEEN_COST = 0.06
_DEPTH_TOLERANCE = 0.12


@dataclass(frozen=True)
class _Small:
    view: View
    image: Float[Tensor, "1 3 height width"]
    solid: Bool[Tensor, "rows columns"]


def _small(view: View, pixels: Pixels) -> _Small:
    shrink = min(1 / _CELL, (_CELLS / (view.width * view.height)) ** 0.5)
    rows, columns = max(1, round(view.height * shrink)), max(1, round(view.width * shrink))
    image = functional.interpolate(
        pixels.rgb.permute(2, 0, 1)[None] / 255, (rows * _CELL, columns * _CELL), mode="area"
    )
    solid = torch.ones_like(pixels.rgb[..., 0], dtype=torch.bool) if pixels.mask is None else pixels.mask
    solid = solid if pixels.alpha is None else solid & (pixels.alpha[..., 0] > 127)
    solid = functional.adaptive_avg_pool2d(solid[None].float(), (rows, columns))[0] > 0.9
    return _Small(view.resized(columns * _CELL, rows * _CELL), image, solid)


def _thinned(values: Tensor) -> Tensor:
    return values[:: -(-len(values) // 2000)]


def _rays(view: View) -> Float[Tensor, "height width 3"]:
    """In the world frame, one unit of depth long."""
    x, y = (torch.arange(side, device=view.intrinsics.device) + 0.5 for side in (view.width, view.height))
    pixels = torch.stack([*torch.meshgrid(x, y, indexing="xy"), torch.ones(len(y), len(x), device=x.device)], dim=-1)
    return pixels @ view.intrinsics.inverse().T @ view.world_to_camera[:3, :3]


def _project(points: Float[Tensor, "*batch 3"], view: View) -> tuple[Tensor, Tensor, Tensor]:
    """Positions from -1 to 1 across the image, depths, and which points are in view."""
    pixels, depths = view.project(points)
    positions = pixels / points.new_tensor([view.width / 2, view.height / 2]) - 1
    return positions, depths, (positions.abs().amax(-1) < 1) & (depths > 0)


def _cells(points: Float[Tensor, "n 3"], small: _Small) -> tuple[Int[Tensor, " n"], Tensor, Tensor]:
    rows, columns = small.solid.shape
    positions, depths, inside = _project(points, small.view)
    x, y = ((positions.clamp(-1, 1 - 1e-6) + 1) / 2).unbind(1)
    return (y * rows).long() * columns + (x * columns).long(), depths, inside


def _depth_map(small: _Small, others: Sequence[_Small], sparse: Float[Tensor, "n 3"]) -> Tensor | None:
    """One depth for each cell, or None if the view sees too few sparse points to tell its range."""
    positions, depths, inside = _project(sparse, small.view)
    if inside.sum() < 8:
        return None
    positions, disparities = _thinned(positions[inside]), 1 / _thinned(depths[inside])
    planes = torch.linspace(0.1, 1.3, _PLANES, device=sparse.device) * disparities.quantile(0.95)
    points = small.view.position + _rays(small.view) / planes[:, None, None, None]
    costs = []
    for other in others:
        grid, _, seen = _project(points, other.view)
        warped = functional.grid_sample(
            other.image, grid.flatten(0, 1)[None], padding_mode="border", align_corners=False
        )
        errors = (warped[0].unflatten(1, grid.shape[:2]) - small.image[0, :, None]).abs().mean(0).clamp(max=0.15)
        costs.append(functional.avg_pool2d(torch.where(seen, errors, _UNSEEN_COST), _CELL))
    cost = (
        torch.stack(costs).topk(min(2, len(costs)), dim=0, largest=False).values.mean(0)
    )  # The others may be occluded.
    windows = [functional.avg_pool2d(cost, side, 1, side // 2, count_include_pad=False) for side in (1, 3, 7)]
    cost = torch.stack(windows).mean(0)

    # Where the photos say little, lean towards the sparse points nearby.
    centres = _project(small.view.position + _rays(small.view.resized(*small.solid.shape[::-1])), small.view)[0]
    nearest = torch.cdist(centres.flatten(0, 1), positions).topk(8, largest=False).indices
    expected = disparities[nearest].median(1).values.reshape(small.solid.shape)
    cost = cost + 0.01 * (planes[:, None, None] / expected).log().abs()
    return 1 / planes[cost.argmin(0)]


@torch.no_grad()
def with_gaps_filled(points: Points, photos: Iterable[tuple[View, Pixels]]) -> Points:
    """The sparse points, then one more for each cell of each view that has none on its surface yet."""
    smalls = [_small(view, pixels) for view, pixels in photos]
    views = [small.view for small in smalls]
    positions, colors = (part.to(smalls[0].image.device) for part in points)
    eyes = torch.stack([view.position for view in views])
    headings = torch.stack([view.world_to_camera[2, :3] for view in views])
    reach = torch.cdist(eyes, _thinned(positions)).median()
    apart = torch.cdist(eyes, eyes) / reach
    # The best partner looks the same way from a little to the side.
    unfitness = (apart - 0.1).abs() + torch.cdist(headings, headings) + 10 * (apart < 0.01)
    maps = []
    for index, small in enumerate(smalls):
        partners = [smalls[other] for other in unfitness[index].argsort().tolist() if other != index][:_NEIGHBOURS]
        if (depths := _depth_map(small, partners, positions)) is not None:
            maps.append((small, depths))

    for small, depths in maps:
        cells, seen_depths, inside = _cells(positions, small)
        on_surface = inside & ((seen_depths / depths.flatten()[cells] - 1).abs() < _DEPTH_TOLERANCE)
        wanted = small.solid.flatten().index_fill(0, cells[on_surface], False)
        rays = _rays(small.view.resized(*small.solid.shape[::-1]))
        candidates = (small.view.position + rays * depths[..., None]).flatten(0, 1)[wanted]
        votes = torch.zeros_like(candidates[:, 0])
        for other, other_depths in maps:
            cells, seen_depths, inside = _cells(candidates, other)
            ratios = seen_depths / other_depths.flatten()[cells]
            # A view agrees, or sees past the point, or cannot tell.
            votes += inside * (
                ((ratios - 1).abs() < _DEPTH_TOLERANCE).float() - (ratios < 1 - 2 * _DEPTH_TOLERANCE).float()
            )
        shades = functional.avg_pool2d(small.image, _CELL)[0].flatten(1).T[wanted].mul(255).byte()
        keep = votes >= 1
        positions, colors = torch.cat([positions, candidates[keep]]), torch.cat([colors, shades[keep]])
    return positions.cpu(), colors.cpu()
