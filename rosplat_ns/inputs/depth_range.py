"""The depths between which to look for each view's surfaces."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from rosplat_ns.backbones.interface import PosedImages
from splat_core.geometry.cameras import CameraBatch, land
from splat_core.geometry.triangulation import find_features, triangulate
from splat_core.view import View

FEWEST_POINTS = 12
MOST_POINTS = 20_000
# Sparse points miss plain floors and walls. A far margin is cheap, since depths are tried evenly in 1 / z.
NEAR_MARGIN, FAR_MARGIN = 0.65, 3.0


def depth_ranges(views: Sequence[View], points: Float[Tensor, "points 3"] | None = None) -> Float[Tensor, "views 2"]:
    """Near and far z for each view, on the CPU.

    They come from the sparse points in sight (`triangulate_points` finds some for a capture that has none). A view
    that sees too few takes the others' range; if all do, the range is a wide guess from the cameras' layout.
    """
    points = torch.zeros(0, 3) if points is None else points
    ranges = depth_quantiles(views, points, [0.02, 0.98]) * torch.tensor([NEAR_MARGIN, FAR_MARGIN])
    if ranges.isnan().all():
        cameras = CameraBatch.of([view.to("cpu") for view in views])
        return _subject_distances(cameras)[:, None] * torch.tensor([0.3, 20.0])
    return torch.where(ranges.isnan(), ranges.nanmedian(0).values, ranges)


def depth_quantiles(
    views: Sequence[View], points: Float[Tensor, "points 3"], shares: Sequence[float]
) -> Float[Tensor, "views shares"]:
    """Of the z of the points in each view's sight, on the CPU. NaN for a view that sees too few."""
    cameras = CameraBatch.of([view.to("cpu") for view in views])
    points = points[:: 1 + len(points) // MOST_POINTS].float().cpu()
    quantiles = torch.full((len(views), len(shares)), torch.nan)
    for number in range(len(views)):
        projected = cameras[number].project((points - cameras.positions[number]).T)
        depths = projected[2, land(projected)[1]]
        if len(depths) >= FEWEST_POINTS:
            quantiles[number] = depths.quantile(torch.tensor(shares))
    return quantiles


def _subject_distances(cameras: CameraBatch) -> Float[Tensor, " views"]:
    """To the point that the cameras look at or, when their axes do not meet ahead, a few times their spread."""
    positions, axes = cameras.positions.double(), cameras.rotations[:, 2].double()
    positions = positions - positions.mean(0)
    spread = positions.norm(dim=1).max()
    spread *= spread > 1e-5 * cameras.positions.abs().max()  # Any less is rounding.
    off_axis = torch.eye(3) - axes[:, :, None] * axes[:, None]
    if torch.linalg.eigvalsh(off_axis.mean(0).nan_to_num())[0] > 0.005:
        subject = torch.linalg.solve(off_axis.mean(0), (off_axis @ positions[..., None]).mean(0)[:, 0])
        distances = ((subject - positions) * axes).sum(1)
        if distances.median() > 0.5 * spread > 0:
            return distances.clamp(min=distances.median() / 3).float()
    return torch.full((len(cameras),), 3 * float(spread) or 1.0)


def triangulate_points(inputs: PosedImages) -> Float[Tensor, "points 3"]:
    """`depth_range` is not read."""
    inputs = inputs.to("cpu")
    masks = [None] * len(inputs.images) if inputs.masks is None else inputs.masks
    return triangulate(list(map(find_features, inputs.images, masks)), inputs.cameras)
