"""Holding an upscaled image to its photo, and turning it into what the SR loss reads."""

from jaxtyping import Float
from torch import Tensor

from splat_core.capture.pixels import Pixels
from splat_core.images.resampling import Filter, resize, size_of, to_bytes
from splatsure_ns.photos.flaws import CLEAN, Flaws
from splatsure_ns.selective.loss import SrTarget
from splatsure_ns.upsamplers import SrImage

_BACK_PROJECTIONS = 3

Small = Float[Tensor, "height width 3"]
Large = Float[Tensor, "scaled_height scaled_width 3"]


def _disagreement(upscaled: Large, photo: Small, flaws: Flaws) -> Small:
    """Through the camera's blur. It is blurred once more: at the finest scale, a blurred photo holds only noise."""
    seen = flaws.blurred(resize(upscaled, size_of(photo)).permute(2, 0, 1))
    return flaws.blurred(photo.permute(2, 0, 1) - seen).permute(1, 2, 0)


def back_projected(upscaled: Large, photo: Small, flaws: Flaws = CLEAN) -> Large:
    """Keeps the upsampler's fine detail, and gives back whatever it changed of what the photo shows."""
    for _ in range(_BACK_PROJECTIONS):
        upscaled = upscaled + resize(_disagreement(upscaled, photo, flaws), size_of(upscaled), "sharp-bicubic")
    return upscaled


def trust(upscaled: Large, photo: Small, flaws: Flaws = CLEAN) -> float:
    """1 if the image shrinks back to its photo exactly; 0 if it does so no better than a bicubic enlargement.

    An upsampler that repaints what the photo shows also invents its finer detail, differently in each view.
    """
    plain = resize(photo, size_of(upscaled), "sharp-bicubic")
    error, plain_error = (_disagreement(image, photo, flaws).abs().mean().item() for image in (upscaled, plain))
    return max(0.0, 1 - error / max(plain_error, 1e-6))


def sr_target(
    image: SrImage,
    photo: Pixels,
    weights: Float[Tensor, "height width"],
    back_project: Flaws | None,
    weight_filter: Filter = "bilinear",
) -> SrTarget:
    """On the photo's device. Skipped pixels get no weight. With no flaws to back-project through, it stays as it is."""
    device, scale = photo.rgb.device, len(image.pixels) // len(photo.rgb)
    rgb = Pixels(image.pixels).to(device).rgb
    if back_project:
        rgb = to_bytes(back_projected(rgb / 255, photo.rgb / 255, back_project))
    alpha = None if photo.alpha is None else to_bytes(resize(photo.alpha / 255, size_of(rgb), "sharp-bicubic"))
    mask = None if photo.mask is None else photo.mask.repeat_interleave(scale, 0).repeat_interleave(scale, 1)
    weights = resize(weights.to(device)[..., None], size_of(rgb), weight_filter)[..., 0] * image.valid.to(device)
    return SrTarget(Pixels(rgb, alpha, mask).to(device), weights.half())
