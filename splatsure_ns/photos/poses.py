"""Keeping refined cameras in the given frame. The corrections are those of Splatfacto's camera optimizer."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.view import View


class FrameAnchor:
    """A shift, turn or scaling of all the cameras together changes no photo, so the scene would drift with it."""

    def __init__(self, views: Sequence[View], depth: float) -> None:
        """A turn counts as the shift that moves things at this depth as far."""
        positions = torch.stack([view.position for view in views]).double()
        positions = positions - positions.mean(0)
        axes = torch.eye(3).to(positions)[:, None].expand(-1, len(views), -1)
        shifts = torch.cat([axes, torch.linalg.cross(axes, positions.expand_as(axes)), positions[None]])
        turns = torch.cat([0 * axes, axes, 0 * axes[:1]])
        motions = torch.cat([shifts, turns], dim=2)
        weights = positions.new_tensor([1, 1, 1, depth, depth, depth]).repeat(len(views))
        self._motions = motions.flatten(1).float()
        self._amounts = (torch.linalg.pinv((motions.flatten(1) * weights).T) * weights).float()

    @torch.no_grad()
    def hold(self, corrections: Float[Tensor, "photos 6"]) -> None:
        """Takes the common motion out, in place. A row is a shift and then a turn, both in the world frame."""
        corrections -= (self._amounts @ corrections.flatten() @ self._motions).view_as(corrections)
