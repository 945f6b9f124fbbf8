"""Turning an upscaled photo and its weight map into what the SR loss reads."""

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.capture.pixels import Pixels
from splatsure_ns.loss import SrTarget
from splatsure_ns.recipes import Recipe
from splatsure_ns.resampling import Large, Small, enlarge, shrink
from splatsure_ns.upsamplers import SrImage


def back_projected(upscaled: Large, photo: Small, rounds: int) -> Large:
    """Keeps the upsampler's fine detail, and gives back whatever it changed of what the photo shows."""
    scale = len(upscaled) // len(photo)
    for _ in range(rounds):
        upscaled = upscaled + enlarge(photo - shrink(upscaled, scale, "bicubic"), scale, "bicubic")
    return upscaled


def _bytes(values: Tensor) -> Tensor:
    return values.mul(255).round().clamp(0, 255).to(torch.uint8)


def sr_target(image: SrImage, photo: Pixels, weights: Float[Tensor, "height width"], recipe: Recipe) -> SrTarget:
    """On the photo's device. Skipped pixels get no weight."""
    device, scale = photo.rgb.device, len(image.pixels) // len(photo.rgb)
    rgb = image.pixels.to(device)
    if recipe.back_projections:
        planar = Pixels(rgb).to(device).rgb
        rgb = _bytes(back_projected(planar / 255, photo.rgb / 255, recipe.back_projections))
    alpha = None if photo.alpha is None else _bytes(enlarge(photo.alpha / 255, scale, "bicubic"))
    mask = None if photo.mask is None else photo.mask.repeat_interleave(scale, 0).repeat_interleave(scale, 1)
    weights = enlarge(weights.to(device)[..., None], scale, "bilinear")[..., 0] * image.valid.to(device)
    return SrTarget(Pixels(rgb, alpha, mask).to(device), weights.half())
