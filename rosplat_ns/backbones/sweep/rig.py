"""The views to match, and the geometry between each and its partners."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from jaxtyping import Float, Int
from torch import Tensor

from splat_core.geometry.cameras import CameraBatch
from splat_core.geometry.covisibility import sightings, stereo_partners

PARTNERS = 4


@dataclass(frozen=True)
class Rig:
    """Depth is held as nearness, near / z, so nothing here depends on the scene's scale or orientation."""

    partners: Int[Tensor, "views partners"]
    usable: Float[Tensor, "views partners"]
    transfers: Float[Tensor, "views partners 3 4"]
    """Take (x, y, 1, nearness) to (x', y', 1) · nearness / the partner's nearness."""
    pair_cues: Float[Tensor, "views partners 3"]
    """Each pair's angle, zoom and parallax, the last compared with the view's own."""
    farthest: Float[Tensor, " views"]
    """The least nearness; the greatest is 1."""
    pixel: Float[Tensor, " views"]
    """The change of nearness that moves a point by about one pixel in the partners."""

    @staticmethod
    def of(cameras: CameraBatch, depth_range: Float[Tensor, "views 2"], width: int, partners: int = PARTNERS) -> Rig:
        found = sightings(cameras, depth_range)
        chosen, worth = stereo_partners(found, partners)
        usable = (worth > 0).float()
        near, far = depth_range.T
        turn, shift = cameras[:, None].transfer(cameras[chosen]).split(3, dim=-1)
        transfers = torch.cat([turn * near[:, None, None, None], shift], dim=-1) / near[chosen][..., None, None]

        rows = torch.arange(len(cameras), device=near.device)[:, None]
        seen = found.seen[rows, chosen]
        angle, zoom = (
            (cue[rows, chosen].nan_to_num() * seen).sum(2) / seen.sum(2).clamp(min=1)
            for cue in (found.angle, found.zoom)
        )
        # The probes' mean nearness is about a half.
        parallax = (2 * angle * cameras.lenses[:, 0, 0, None] * width / 2).clamp(min=1e-3)
        typical = ((parallax.log() * worth).sum(1) / worth.sum(1).clamp(min=1e-9)).exp()
        cues = torch.stack([2 * angle, 2 * zoom, (parallax / typical[:, None]).log()], dim=-1) * usable[..., None]
        farthest = near / far
        return Rig(chosen, usable, transfers, cues, farthest, torch.minimum(1 / typical, (1 - farthest) / 32))

    @staticmethod
    def cat(rigs: Sequence[Rig]) -> Rig:
        """Several scenes as one batch, in which no view has a partner from another scene."""
        starts = [sum(len(rig.partners) for rig in rigs[:number]) for number in range(len(rigs))]
        partners = torch.cat([rig.partners + start for rig, start in zip(rigs, starts, strict=True)])
        return Rig(partners, *(torch.cat([getattr(rig, field.name) for rig in rigs]) for field in fields(Rig)[1:]))
