"""Which views see the same things, judged from the cameras and depth ranges alone."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from splat_core.geometry.cameras import CameraBatch, image_grid, land

PROBES_ACROSS = 6
PROBE_INVERSE_DEPTHS = (0.15, 0.4, 0.65)  # From the far end of the depth range to the near.


@dataclass(frozen=True)
class Sightings:
    """How each view's probe points, which fill its frustum, look from every view."""

    seen: Float[Tensor, "views others probes"]
    """1 inside the other's image and 0 outside."""
    angle: Float[Tensor, "views others probes"]
    """Between the two lines of sight: the chord, which is about the angle in radians."""
    zoom: Float[Tensor, "views others probes"]
    """The logarithm of how much larger the other shows the point."""


def sightings(cameras: CameraBatch, depth_range: Float[Tensor, "views 2"]) -> Sightings:
    near, far = depth_range.T
    depths = torch.stack([1 / (1 / far).lerp(1 / near, share) for share in PROBE_INVERSE_DEPTHS], dim=1)
    rays = cameras.rays(image_grid(PROBES_ACROSS, PROBES_ACROSS, depth_range.device))
    own = (rays[..., None] * depths[:, None, None]).flatten(2)[:, None]
    theirs = own + (cameras.positions[:, None] - cameras.positions)[..., None]
    own_distance, their_distance = (offsets.square().sum(2, keepdim=True).sqrt() for offsets in (own, theirs))
    focal = cameras.lenses[:, 0, 0, None]
    return Sightings(
        seen=land(cameras.project(theirs))[1].float(),
        angle=(own / own_distance - theirs / their_distance).square().sum(2).sqrt(),
        zoom=((own_distance / their_distance)[:, :, 0] * focal / focal[:, None]).log(),
    )


def stereo_partners(found: Sightings, count: int) -> tuple[Int[Tensor, "views count"], Float[Tensor, "views count"]]:
    """For each view the best others to match it with, and their worth, which is 0 where there are too few.

    Small angles tell little about depth and large ones are hard to match. A probe counts for less each time that it
    is covered, which spreads the partners to both sides.
    """
    worth = found.seen * found.angle / (found.angle + 0.05) / (1 + (found.angle / 0.4) ** 2) / (1 + found.zoom**2)
    worth = worth.nan_to_num() * (found.angle > 1e-4)
    rows, covered = torch.arange(len(worth), device=worth.device), torch.zeros_like(worth[:, 0])
    partners, gains = [], []
    for _ in range(count):
        gain, best = (worth / (0.3 + covered[:, None])).mean(2).max(1)
        covered = covered + worth[rows, best]
        worth[rows, best] = 0
        partners.append(best)
        gains.append(gain)
    return torch.stack(partners, dim=1), torch.stack(gains, dim=1)
