"""The depths between which to look for each view's surfaces."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from rosplat_ns.backbones.interface import PosedImages
from splat_core.geometry.cameras import CameraBatch, land
from splat_core.view import View

FEWEST_POINTS = 12
MOST_POINTS = 20_000
# Sparse points miss plain floors and walls. A far margin is cheap, since depths are tried evenly in 1 / z.
NEAR_MARGIN, FAR_MARGIN = 0.65, 3.0
MATCHED_VIEWS = 3


def depth_ranges(views: Sequence[View], points: Float[Tensor, "points 3"] | None = None) -> Float[Tensor, "views 2"]:
    """Near and far z for each view, on the CPU.

    They come from the sparse points in sight (`triangulate_points` finds some for a capture that has none). A view
    that sees too few takes the others' range; if all do, the range is a wide guess from the cameras' layout.
    """
    cameras = CameraBatch.of([view.to("cpu") for view in views])
    ranges = torch.full((len(views), 2), torch.nan)
    if points is not None:
        points = points[:: 1 + len(points) // MOST_POINTS].float().cpu()
        for number in range(len(views)):
            projected = cameras[number].project((points - cameras.positions[number]).T)
            depths = projected[2, land(projected)[1]]
            if len(depths) >= FEWEST_POINTS:
                ranges[number] = depths.quantile(torch.tensor([0.02, 0.98])) * torch.tensor([NEAR_MARGIN, FAR_MARGIN])
    if ranges.isnan().all():
        return _subject_distances(cameras)[:, None] * torch.tensor([0.3, 20.0])
    return torch.where(ranges.isnan(), ranges.nanmedian(0).values, ranges)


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
    """Sparse points from SIFT matches between nearby views that agree with the poses. `depth_range` is not read."""
    import cv2  # Slow to import, and most captures bring their own points.

    count, _, height, width = inputs.images.shape
    inputs = inputs.to("cpu")
    cameras = inputs.cameras
    masks = torch.ones(count, height, width, dtype=torch.bool) if inputs.masks is None else inputs.masks
    grays = (inputs.images.mean(1) * masks * 255).byte()
    sift, rays, descriptors = cv2.SIFT.create(1000, contrastThreshold=0.02), [], []
    for number in range(count):
        keypoints, found = sift.detectAndCompute(grays[number].numpy(), masks[number].byte().numpy())
        pixels = torch.tensor([keypoint.pt for keypoint in keypoints]).view(-1, 2) + 0.5
        grid = F.pad(2 * pixels / torch.tensor([width, height]) - 1, (0, 1), value=1.0)
        rays.append(F.normalize(cameras[number].rays(grid.T).T, dim=1))
        descriptors.append(torch.from_numpy(np.zeros((0, 128), np.float32) if found is None else found))

    apart = (cameras.positions[:, None] - cameras.positions).norm(dim=2)
    apart = (apart * (2 - cameras.rotations[:, 2] @ cameras.rotations[:, 2].T)).where(apart > 0, torch.inf)
    pairs = {(min(a, b), max(a, b)) for a in range(count) for b in apart[a].argsort()[:MATCHED_VIEWS].tolist()}
    points = [torch.zeros(0, 3)]
    for a, b in sorted(pairs):
        if a != b and min(len(rays[a]), len(rays[b])) >= 2:
            unlike = torch.cdist(descriptors[a], descriptors[b])
            distances, matches = unlike.topk(2, largest=False)
            mutual = distances[:, 0] == unlike.amin(0)[matches[:, 0]]
            distinct = mutual & (distances[:, 0] < 0.7 * distances[:, 1])
            pixel = 2 / (width * float(cameras.lenses[a, 0, 0]))
            baseline = cameras.positions[b] - cameras.positions[a]
            points.append(
                cameras.positions[a] + _meet(rays[a][distinct], rays[b][matches[distinct, 0]], baseline, pixel)
            )
    return torch.cat(points)


def _meet(first: Tensor, second: Tensor, baseline: Tensor, pixel: float) -> Tensor:
    """Offsets along the first unit rays to where the second cross them, for those that do so ahead, within a pixel."""
    normal = torch.linalg.cross(first, second)
    sine = normal.norm(dim=1)
    along_first, along_second = (
        (torch.linalg.cross(baseline.expand_as(other), other) * normal).sum(1) / sine**2 for other in (second, first)
    )
    miss = (normal @ baseline).abs() / sine
    good = (sine > 2 * pixel) & (miss < pixel * torch.minimum(along_first, along_second))
    return (first * along_first[:, None])[good]
