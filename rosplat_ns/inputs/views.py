"""Choosing input and target views. Each function returns indices into the views that it is given."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from splat_core.errors import UserError
from splat_core.geometry.cameras import CameraBatch
from splat_core.geometry.covisibility import sightings
from splat_core.view import View

MOST_CANDIDATES = 192
USUAL_VIEWS = 16
ENOUGH_COVERAGE = 0.95


def nearest_views(target: View, views: Sequence[View], depth_range: Float[Tensor, "views 2"], count: int) -> list[int]:
    """Nearest first, by the distance between the cameras plus half that between the points that they look at."""
    cameras, aim = CameraBatch.of(views), CameraBatch.of([target.to(views[0].intrinsics.device)])
    reach = 2 * depth_range[:, 0].median().item()
    apart = cameras.positions - aim.positions
    looking_apart = apart + reach * (cameras.rotations[:, 2] - aim.rotations[:, 2])
    return (apart.norm(dim=1) + looking_apart.norm(dim=1) / 2).argsort(stable=True)[:count].tolist()


def covering_views(views: Sequence[View], depth_range: Float[Tensor, "views 2"], count: int) -> list[int]:
    """So many views, in ascending order, that between them show what all the views show, and from similar places."""
    if count >= len(views):
        return list(range(len(views)))
    candidates, misses = _candidates(views, depth_range, max(MOST_CANDIDATES, count))
    chosen: list[int] = []
    for _ in range(count):
        chosen.append(_best_addition(misses, chosen))
    for _ in range(2 * count):
        chosen = [*chosen[1:], _best_addition(misses, chosen[1:])]
    return sorted(candidates[chosen].tolist())


def views_needed(views: Sequence[View], depth_range: Float[Tensor, "views 2"]) -> int:
    """How many covering views show nearly as much as all the views do.

    At least `USUAL_VIEWS` if there are so many, since more views also give better depth; at most `MOST_CANDIDATES`.
    """
    if len(views) <= USUAL_VIEWS:
        return len(views)
    misses = _candidates(views, depth_range, MOST_CANDIDATES)[1]
    enough = ENOUGH_COVERAGE * (1 - misses.prod(0).mean())
    chosen: list[int] = []
    while len(chosen) < USUAL_VIEWS or 1 - misses[chosen].prod(0).mean() < enough:
        chosen.append(_best_addition(misses, chosen))
    return len(chosen)


def _candidates(
    views: Sequence[View], depth_range: Float[Tensor, "views 2"], most: int
) -> tuple[Int[Tensor, " candidates"], Float[Tensor, "candidates probes"]]:
    """Evenly spaced views, and the chance that each fails to serve for each probe point of them all."""
    candidates = torch.linspace(0, len(views) - 1, min(len(views), most)).round().long()
    cameras = CameraBatch.of([views[number].to("cpu") for number in candidates.tolist()])
    found = sightings(cameras, depth_range.cpu()[candidates])
    # The chance that a view serves is far from 1, since depth takes two views or more.
    serves = 0.5 * found.seen / (1 + (found.angle / 0.5) ** 2) / (1 + found.zoom.clamp(max=0) ** 2)
    return candidates, (1 - serves.nan_to_num()).transpose(0, 1).flatten(1)


def _best_addition(misses: Float[Tensor, "candidates probes"], chosen: list[int]) -> int:
    remaining = misses @ misses[chosen].prod(0)
    remaining[chosen] = torch.inf
    return int(remaining.argmin())


def draw_training_views(
    views: Sequence[View],
    depth_range: Float[Tensor, "views 2"],
    inputs: int,
    targets: int,
    generator: torch.Generator | None = None,
) -> tuple[list[int], list[int]]:
    """Inputs and targets from a random neighbourhood, of random spread. No view is both; small captures give fewer."""
    if len(views) < 3:
        raise UserError(f"Training needs 3 views, 2 inputs and a target, but the capture has {len(views)}. Add photos.")
    targets = min(targets, len(views) - 2)
    inputs = min(inputs, len(views) - targets)
    centre = int(torch.randint(len(views), (), generator=generator))
    spread = int(torch.randint(inputs + targets, 2 * (inputs + targets) + 1, (), generator=generator))
    around = [number for number in nearest_views(views[centre], views, depth_range, spread + 1) if number != centre]
    ranks = torch.randperm(len(around), generator=generator)[: inputs + targets - 1].sort().values.tolist()
    drawn = [around[rank] for rank in ranks]
    # Every other one of the closest becomes a target, so that the inputs surround the targets.
    further_targets = (drawn[1::2] + drawn[::2])[: targets - 1]
    return [number for number in drawn if number not in further_targets], [centre, *further_targets]
