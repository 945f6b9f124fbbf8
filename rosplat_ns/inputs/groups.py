"""Splitting many views into groups of neighbours, which a backbone takes one at a time."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.geometry.cameras import CameraBatch
from splat_core.view import View


def neighbourhoods(views: Sequence[View], depth_range: Float[Tensor, "views 2"], most: int) -> list[list[int]]:
    """Halves them again and again, across the widest spread of where they stand and what they look at."""
    cameras = CameraBatch.of(views)
    subjects = cameras.positions + 2 * depth_range[:, :1] * cameras.rotations[:, 2]
    places = torch.cat([cameras.positions, subjects], dim=1)

    def split(members: Tensor) -> list[list[int]]:
        if len(members) <= most:
            return [sorted(members.tolist())]
        centred = places[members] - places[members].mean(0)
        widest = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
        return [group for half in members[(centred @ widest).argsort(stable=True)].chunk(2) for group in split(half)]

    return split(torch.arange(len(views)))
