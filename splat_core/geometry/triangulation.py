"""Finding sparse points in photos whose poses are known."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from splat_core.geometry.cameras import CameraBatch

MATCHED_VIEWS = 3


class Features(NamedTuple):
    """One photo's SIFT keypoints."""

    places: Float[Tensor, "n 3"]
    """(x, y, 1), from -1 to 1 across the image."""
    descriptors: Float[Tensor, "n 128"]
    width: int


def find_features(image: Float[Tensor, "3 height width"], mask: Bool[Tensor, "height width"] | None = None) -> Features:
    """On the CPU."""
    height, width = image.shape[1:]
    mask = torch.ones(height, width, dtype=torch.bool) if mask is None else mask
    gray = (image.mean(0) * mask * 255).byte()
    keypoints, found = cv2.SIFT.create(1000, contrastThreshold=0.02).detectAndCompute(gray.numpy(), mask.byte().numpy())
    pixels = torch.tensor([keypoint.pt for keypoint in keypoints]).view(-1, 2) + 0.5
    places = F.pad(2 * pixels / torch.tensor([width, height]) - 1, (0, 1), value=1.0)
    return Features(places, torch.zeros(0, 128) if found is None else torch.from_numpy(found), width)


def match_features(first: Features, second: Features) -> Int[Tensor, "2 matches"]:
    """The indices of those that are clearly each other's nearest."""
    unlike = torch.cdist(first.descriptors, second.descriptors)
    distances, matches = unlike.topk(2, largest=False)
    mutual = distances[:, 0] == unlike.amin(0)[matches[:, 0]]
    distinct = mutual & (distances[:, 0] < 0.7 * distances[:, 1])
    return torch.stack([distinct.nonzero()[:, 0], matches[distinct, 0]])


def triangulate(
    features: Sequence[Features], cameras: CameraBatch, match: Callable[[Features, Features], Tensor] = match_features
) -> Float[Tensor, "points 3"]:
    """Sparse points from the matches between nearby views that agree with the poses."""
    count = len(features)
    rays = [F.normalize(cameras[number].rays(each.places.T).T, dim=1) for number, each in enumerate(features)]
    apart = (cameras.positions[:, None] - cameras.positions).norm(dim=2)
    apart = (apart * (2 - cameras.rotations[:, 2] @ cameras.rotations[:, 2].T)).where(apart > 0, torch.inf)
    pairs = {(min(a, b), max(a, b)) for a in range(count) for b in apart[a].argsort()[:MATCHED_VIEWS].tolist()}
    points = [torch.zeros(0, 3)]
    for a, b in sorted(pairs):
        if a != b and min(len(rays[a]), len(rays[b])) >= 2:
            in_a, in_b = match(features[a], features[b])
            pixel = 2 / (features[a].width * float(cameras.lenses[a, 0, 0]))
            baseline = cameras.positions[b] - cameras.positions[a]
            points.append(cameras.positions[a] + _meet(rays[a][in_a], rays[b][in_b], baseline, pixel))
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
