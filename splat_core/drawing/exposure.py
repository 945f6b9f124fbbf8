"""An exposure for a camera that took no training photo, from those that stood near it and looked the same way."""

from collections.abc import Sequence
from itertools import product

import torch
from jaxtyping import Float
from torch import Tensor, nn

from splat_core.view import View

Exposure = Float[Tensor, "2 3"]
"""For each channel, a gain less one, then an offset."""

_REACHES = (0.25, 0.5, 1.0, 2.0)  # In the usual gap between neighbouring cameras.
_DOUBTS = (1e-4, 1e-3, 1e-2, 0.1, 1.0, 1e6)
_MOST_TRIALS = 256


class FreeExposure(nn.Module):
    """A weighted mean of the photos' exposures, which fades to the scene's own away from them."""

    poses: Float[Tensor, "photos 6"]
    exposures: Float[Tensor, "photos 2 3"]
    settings: Float[Tensor, "3"]
    """The scene's depth, the distance over which a weight falls by e, and the weight of the scene's own exposure."""

    def __init__(self) -> None:
        super().__init__()
        for name, shape in (("poses", (6,)), ("exposures", (2, 3)), ("settings", ())):
            self.register_buffer(name, torch.empty(0, *shape))

    def fit(self, views: Sequence[View], exposures: Float[Tensor, "photos 2 3"], depth: float) -> None:
        """Takes the settings that best predict each photo from the others: exposure may drift, or jump at random."""
        if len(exposures) < 2:
            return
        self.poses = torch.stack([_pose(view, depth) for view in views])
        self.exposures = exposures - exposures.mean(0)
        tried = torch.arange(0, len(views), -(-len(views) // _MOST_TRIALS), device=exposures.device)
        distances = torch.cdist(self.poses[tried], self.poses).scatter(1, tried[:, None], torch.inf)
        gap = distances.amin(1).median().clamp_min(1e-3).item()

        def error(setting: tuple[float, float]) -> float:
            gains, offsets = (self._blend(distances, *setting) - self.exposures[tried]).unbind(1)
            return (gains / 2 + offsets).square().mean().sqrt().item()  # At middle grey.

        best = min(product([gap * reach for reach in _REACHES], _DOUBTS), key=error)
        self.settings = exposures.new_tensor([depth, *best])

    def at(self, view: View) -> Exposure | None:
        if not len(self.settings):
            return None
        depth, reach, doubt = self.settings.tolist()
        return self._blend((self.poses - _pose(view, depth)).norm(dim=1)[None], reach, doubt)[0]

    def _blend(self, distances: Float[Tensor, "n photos"], reach: float, doubt: float) -> Float[Tensor, "n 2 3"]:
        weights = (-distances / reach).exp()
        return torch.tensordot(weights / (weights.sum(1, keepdim=True) + doubt), self.exposures, 1)


def _pose(view: View, depth: float) -> Float[Tensor, "6"]:
    return torch.cat([view.position / depth, view.world_to_camera[2, :3]])
