"""How many views put a Gaussian on the same piece of surface. Nothing here carries a gradient."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from splat_core.geometry.cameras import CameraBatch, cross, dilate, image_grid, length, reproject, sample, tangents

OTHERS_AT_ONCE = 16
BORDER_FADE = 0.1
SMOOTHING_PIXELS = 16
FARTHEST_ANGLE = 0.7

Maps = Float[Tensor, "views height width"]
Band = tuple[float, float]
"""How far in front of another view's surface, and how far behind, a point may lie and still overlap it."""


@torch.no_grad()
def overlap_counts(cameras: CameraBatch, depth: Maps, valid: Maps, tau: float) -> Maps:
    """The paper's m̃: 1, plus the other views that see the Gaussian's centre at a depth z with |z − d| / d < τ."""
    return 1 + _sum_over_others(cameras, depth, valid, (tau, tau))


@torch.no_grad()
def surface_shares(cameras: CameraBatch, depth: Maps, trust: Maps, band: Band, layers: int) -> Maps:
    """Shares that add up to about 1 over the views of each surface point, and are 0 past its best `layers` views.

    This is 1 / m̃ with a weight for each view. The best see the point largest, from amid the other cameras, and with
    the most `trust`.
    """
    # The slight preference by order chooses among identical views.
    order = 1 - 1e-4 * torch.arange(len(depth), device=depth.device)[:, None, None]
    quality = (
        torch.cat([_merit(cameras[n : n + 1], depth[n : n + 1], cameras.positions) for n in range(len(depth))])
        * trust
        * order
    )
    weights = quality.clone()
    if len(depth) > layers:
        for view in range(len(depth)):
            best = torch.zeros(layers, *depth.shape[1:], device=depth.device)
            for rivals in _read_others(cameras, depth, quality, band, view):
                for rival in rivals:
                    best = torch.cat([best[:1].maximum(rival), best[1:].maximum(best[:-1].minimum(rival))])
            # A weight falls to 0 as its view drops out of the best, which leaves no seam.
            weights[view] = (quality[view] - best[-1]).clamp(min=0)
    shares = weights / (weights + _sum_over_others(cameras, depth, weights, band)).clamp(min=1e-30)
    # Depths never agree exactly, so where one view takes over from another they must overlap, or a crack opens.
    # That would brighten a translucent surface, so only opaque ones do it.
    return shares.lerp(dilate(shares), (2.5 * trust - 0.75).clamp(0, 1))


def others_of(view: int, count: int, device: torch.device) -> Sequence[Int[Tensor, " others"]]:
    """The numbers of all views but this one, in batches that bound the memory."""
    numbers = torch.arange(count - 1, device=device)
    return (numbers + (numbers >= view)).split(OTHERS_AT_ONCE)


def _merit(cameras: CameraBatch, depth: Maps, positions: Float[Tensor, "all 3"]) -> Maps:
    """One view's pixels per unit length of the surface, over the mean squared angle to every camera's line of sight.

    It is smooth, and fades towards the image's border.
    """
    _, height, width = depth.shape
    density = length(cross(*tangents(cameras, depth))).rsqrt()
    cells = (-(-height // SMOOTHING_PIXELS), -(-width // SMOOTHING_PIXELS))
    density, cell_depth = F.adaptive_avg_pool2d(torch.cat([density, depth[:, None]], dim=1), cells).flatten(2).unbind(1)
    own = cameras.rays(image_grid(*cells, depth.device)) * cell_depth
    theirs = own + (cameras.positions - positions)[..., None]
    apart = (own / length(own) - theirs / length(theirs)).square().sum(1).clamp(max=FARTHEST_ANGLE**2).mean(0) + 1e-5
    merit = F.interpolate((density / apart).view(1, 1, *cells), (height, width), mode="bilinear")[0]
    margin = 1 - image_grid(height, width, depth.device)[:2].abs().view(2, height, width)
    return merit / depth * (margin / BORDER_FADE).clamp(max=1).prod(0)


def _sum_over_others(cameras: CameraBatch, depth: Maps, values: Maps, band: Band) -> Maps:
    totals = torch.zeros_like(values)
    for view in range(len(depth)):
        for found in _read_others(cameras, depth, values, band, view):
            totals[view] += found.sum(0)
    return totals


def _read_others(cameras: CameraBatch, depth: Maps, values: Maps, band: Band, view: int) -> Iterator[Tensor]:
    """Batches of the other views' `values` at this view's pixels, 0 where they see another surface or none."""
    for others in others_of(view, len(depth), depth.device):
        (where,), (z,), (inside,) = reproject(cameras[view, None], depth[view, None], cameras[others[None]])
        theirs, found = sample(torch.stack([depth[others], values[others]], dim=1), where, "nearest").unbind(1)
        yield found * (inside & (z > (1 - band[0]) * theirs) & (z < (1 + band[1]) * theirs))
