"""A short fit of predicted Gaussians to the photos. Not in the paper.

One view's wrong depths hang in front of the other views. Drawn from there they spoil the picture, and so they fade.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from splat_core.capture.pixels import Pixels
from splat_core.gaussians import Gaussians
from splat_core.geometry.merging import distances_to_nearest
from splat_core.photometric import photometric_loss
from splat_core.render import Rendering, RenderOptions, render
from splat_core.render.records import WIDEST
from splat_core.view import View

RATES = {"logits": 0.5, "base_colors": 0.05, "growth": 0.03, "moves": 0.05}
LAST_RATE_SHARE = 0.3
SSIM_WEIGHT = 0.5
CLIPPED = 0.98
SURFACE_ALONE_EVERY = 3
COVERED, OPAQUE = 0.7, 0.98

Photo = tuple[View, Pixels]


@dataclass(frozen=True)
class GapPenalty:
    dilation: float
    """Less than usual, to show the gaps that a larger render would open."""
    weight: float


STRICT, GENTLE = GapPenalty(0.03, 3.0), GapPenalty(0.1, 1.5)
"""Gaps hide from a few photos. A whole capture's show most of them anyway, and strictness costs up to 0.25 dB."""


@dataclass(frozen=True)
class _Changes:
    """What is fitted. None of it depends on the scene's units."""

    logits: Float[Tensor, " n"]
    base_colors: Float[Tensor, "n 1 3"]
    growth: Float[Tensor, "n 3"]
    """The logarithm of a factor on each scale."""
    moves: Float[Tensor, "n 3"]
    """In each Gaussian's own size."""

    def applied_to(self, gaussians: Gaussians, sizes: Float[Tensor, "n 1"]) -> Gaussians:
        return replace(
            gaussians,
            means=gaussians.means.addcmul(self.moves, sizes),
            scales=gaussians.scales * self.growth.exp(),
            opacities=self.logits.sigmoid(),
            colors=torch.cat([self.base_colors, gaussians.colors[:, 1:]], dim=1),
        )


@torch.enable_grad()
def fitted(gaussians: Gaussians, surface_count: int, visits: Sequence[Photo], gaps: GapPenalty = STRICT) -> Gaussians:
    """After one step on each photo, in this order. The first `surface_count` are surface, and the rest backdrop."""
    device, sizes = gaussians.means.device, gaussians.scales.amax(1, keepdim=True)
    eyes = torch.stack([view.position for view, _ in visits]).cpu()
    distances = distances_to_nearest(gaussians.means.cpu(), eyes).to(device)
    most_growth = (WIDEST * distances[:, None] / gaussians.scales).log().clamp(min=0)
    changes = _Changes(
        logits=gaussians.opacities.logit(eps=0.01),
        base_colors=gaussians.colors[:, :1].clone(),
        growth=torch.zeros_like(gaussians.scales),
        moves=torch.zeros_like(gaussians.means),
    )
    groups = [{"params": [getattr(changes, name).requires_grad_()], "lr": rate} for name, rate in RATES.items()]
    # With momentum, a Gaussian would drift on through the photos that do not show it.
    optimizer = torch.optim.Adam(groups, betas=(0.0, 0.999), eps=1e-9, fused=True)
    decay = torch.optim.lr_scheduler.ExponentialLR(optimizer, LAST_RATE_SHARE ** (1 / len(visits)))
    backgrounds = torch.rand(len(visits), 3, generator=torch.Generator().manual_seed(0)).to(device)

    for step, ((view, pixels), background) in enumerate(zip(visits, backgrounds, strict=True)):
        view, pixels, scene = view.to(device), pixels.to(device), changes.applied_to(gaussians, sizes)
        if step % SURFACE_ALONE_EVERY == 1:  # Or the backdrop would hide how thin the surface wears.
            surface = render(scene[:surface_count], view, RenderOptions(dilation=gaps.dilation))
            loss = _surface_loss(surface, pixels, background, gaps.weight)
        else:
            loss = photo_loss(render(scene, view), pixels, background)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        decay.step()
        changes.growth.data.clamp_(max=most_growth)
    return changes.applied_to(gaussians, sizes).map(Tensor.detach)


def photo_loss(rendering: Rendering, photo: Pixels, background: Float[Tensor, "3"]) -> Float[Tensor, ""]:
    """L1 + SSIM at the photo's own exposure. Masked pixels do not count, and transparent ones ask for nothing there."""
    truth = photo.over(background)
    is_clipped = truth >= CLIPPED
    gains = _gains(rendering, truth, photo.solid()[..., None] & ~is_clipped)
    image = replace(rendering, color=rendering.color * gains).over(background)
    is_right = is_clipped & (image > truth)  # A clipped pixel only says "at least this bright".
    if photo.mask is not None:
        is_right |= ~photo.mask[..., None]
    known = truth if photo.mask is None else truth * photo.mask[..., None]
    return photometric_loss(known.where(is_right, image), known, SSIM_WEIGHT)


def _surface_loss(
    rendering: Rendering, photo: Pixels, background: Float[Tensor, "3"], gap_weight: float
) -> Float[Tensor, ""]:
    """Where the surface covers a solid pixel, it must show it alone and leave no gap."""
    alpha = rendering.alpha[..., 0]
    covered = (alpha > COVERED) & photo.solid()
    gaps = (OPAQUE - alpha).clamp(min=0) * covered
    return photo_loss(rendering, replace(photo, mask=covered), background) + gap_weight * gaps.mean()


@torch.no_grad()
def _gains(
    rendering: Rendering, truth: Float[Tensor, "height width 3"], counted: Bool[Tensor, "height width 3"]
) -> Float[Tensor, "3"]:
    """From the render to the photo, for each channel. They tend to 1 where little is counted."""
    wanted, shown = ((image * counted).sum((0, 1)) for image in (truth * rendering.alpha, rendering.color))
    return (wanted + 1) / (shown + 1)
