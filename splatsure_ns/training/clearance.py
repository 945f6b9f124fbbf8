"""The empty space around the cameras, where a Gaussian can only be a floater."""

from collections.abc import Sequence

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from splat_core.view import View

_WIDEST = 0.3  # A standard deviation, over the distance to a camera.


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


@torch.no_grad()
def keep_off_camera(log_scales: Float[Tensor, "n 3"], means: Float[Tensor, "n 3"], view: View) -> None:
    """Shrinks, in place, each Gaussian that reaches the camera. Seen from nearby, one such veils the whole frame."""
    log_scales.clamp_(max=(means - view.position).norm(dim=1, keepdim=True).mul_(_WIDEST).clamp_min_(1e-6).log_())
