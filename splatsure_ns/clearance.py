"""The empty space around the cameras, where a Gaussian can only be a floater."""

from collections.abc import Sequence

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from splat_core.view import View


class Clearance:
    """A ball around each camera, half as wide as the distance to the nearest sparse points, a few strays aside."""

    def __init__(self, points: Float[Tensor, "n 3"], views: Sequence[View]) -> None:
        self._eyes = [view.position for view in views]
        points, rank = points.to(self._eyes[0]), min(1 + len(points) // 50, 50)
        self._radii = [(points - eye).norm(dim=1).kthvalue(rank).values / 2 for eye in self._eyes]

    @torch.no_grad()
    def contains(self, means: Float[Tensor, "n 3"]) -> Bool[Tensor, " n"]:
        inside = torch.zeros_like(means[:, 0], dtype=torch.bool)
        for eye, radius in zip(self._eyes, self._radii, strict=True):
            inside |= (means - eye).norm(dim=1) < radius
        return inside
