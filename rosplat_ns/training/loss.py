"""L = L_2D + λ·L_3D, each of them MSE + β·LPIPS."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from rosplat_ns.options import LossConfig
from rosplat_ns.prediction import Prediction
from splat_core.photometric.perceptual import MIN_SIDE, lpips_distances
from splat_core.render import Rendering, render
from splat_core.view import View

CPU_LPIPS_CROP = 96


@dataclass(frozen=True)
class Target:
    view: View
    image: Float[Tensor, "height width 3"]
    """Over the loss's background colour, if the photo is transparent."""
    mask: Bool[Tensor, "height width"] | None = None
    """False where the photo must be ignored."""


@dataclass(frozen=True)
class Losses:
    """Means over the targets. Their sum is L."""

    render: Float[Tensor, ""]
    """L_2D."""
    surface: Float[Tensor, ""]
    """λ·L_3D."""
    mse: Float[Tensor, ""]
    """Of the ordinary renders, for logging."""

    @property
    def total(self) -> Float[Tensor, ""]:
        return self.render + self.surface


def rosplat_loss(
    prediction: Prediction,
    targets: Sequence[Target],
    config: LossConfig,
    background: Float[Tensor, "3"] | None = None,
    generator: torch.Generator | None = None,
) -> Losses:
    """`background` is black by default. `generator` places the LPIPS crops that a CPU uses."""
    rows = []
    with torch.autocast(prediction.surface.means.device.type, enabled=False):
        surfels = prediction.surfels() if config.surface_weight else None
        for target in targets:
            pictures = [_picture(render(prediction.gaussians, target.view), background, target, target.mask)]
            if surfels is not None:
                mask = _covered(prediction, target) if config.surface_mask else target.mask
                pictures.append(_picture(surfels.render(target.view), background, target, mask))
            losses, mse = _compare(torch.stack(pictures), target, config.lpips_weight, generator)
            rows.append(torch.stack([losses[0], config.surface_weight * losses[1:].sum(), mse[0].detach()]))
    return Losses(*torch.stack(rows).mean(0))


def _picture(
    rendering: Rendering,
    background: Float[Tensor, "3"] | None,
    target: Target,
    counted: Bool[Tensor, "height width"] | None,
) -> Float[Tensor, "height width 3"]:
    """Pixels that do not count show the target."""
    color = rendering.color if background is None else rendering.color + (1 - rendering.alpha) * background
    return color if counted is None else color.where(counted[..., None], target.image)


def _compare(
    pictures: Float[Tensor, "n height width 3"], target: Target, lpips_weight: float, generator: torch.Generator | None
) -> tuple[Float[Tensor, " n"], Float[Tensor, " n"]]:
    """Each picture's loss, and its MSE. They share one mask and crop, so that the target goes through VGG once."""
    kept = 1.0 if target.mask is None else target.mask.float().mean().clamp_min(1e-6)  # A mask must not weaken it.
    mse = (pictures - target.image).square().mean((1, 2, 3)) / kept
    if lpips_weight == 0 or min(target.image.shape[:2]) < MIN_SIDE:
        return mse, mse
    images = torch.cat([pictures, target.image[None]])
    if target.mask is not None:
        images = images * target.mask[..., None]
    images = images if images.is_cuda else _crop(images, generator)
    return mse + lpips_weight * lpips_distances(images[:-1], images[-1:].detach()) / kept, mse


@torch.no_grad()
def _covered(prediction: Prediction, target: Target) -> Bool[Tensor, "height width"]:
    """Where no input looked there is no surface to close, and growing into it would only smear."""
    covered = render(prediction.surface, target.view).alpha[..., 0] > 0.5
    return covered if target.mask is None else covered & target.mask


def _crop(images: Float[Tensor, "n height width 3"], generator: torch.Generator | None) -> Tensor:
    top, left = (
        int(torch.randint(max(1, size - CPU_LPIPS_CROP + 1), (), generator=generator)) for size in images.shape[1:3]
    )
    return images[:, top : top + CPU_LPIPS_CROP, left : left + CPU_LPIPS_CROP]
