"""What an upsampler provides, and the image operations that they share."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from splat_core.errors import UserError
from splatsure_ns.upsamplers.config import OPTION, UpsamplerConfig
from splatsure_ns.upsamplers.tiles.tiling import Tiling

Images: TypeAlias = Float[Tensor, "batch 3 height width"]
Pixels: TypeAlias = UInt8[Tensor, "height width 3"]

Network: TypeAlias = Callable[[Images, torch.Generator], Images]
"""Enlarges one RGB image in [0, 1] by a factor of its own, drawing any noise from the (CPU) generator."""


class Upsampler(Protocol):
    """Cheap to construct: nothing is read before one of the methods is called."""

    tiling: Tiling

    def check(self) -> None:
        """Fetch and verify all that `load` needs."""

    def recipe(self) -> tuple[object, ...]:
        """Plain values that decide the output, beside the photo, the scale and the tiling."""

    def load(self, device: torch.device) -> Network: ...


def diffusion_dtype(config: UpsamplerConfig, device: torch.device) -> torch.dtype:
    return torch.float16 if config.half_precision and device.type == "cuda" else torch.float32


def to_images(pixels: Pixels) -> Images:
    return pixels.permute(2, 0, 1)[None].contiguous() / 255


def to_pixels(image: Images) -> Pixels:
    return (image[0].clamp(0, 1) * 255).round().byte().permute(1, 2, 0)


def resize(images: Images, height: int, width: int) -> Images:
    """Pillow's bicubic filter, in either direction."""
    if images.shape[2:] == (height, width):
        return images
    return F.interpolate(images, (height, width), mode="bicubic", antialias=True)


def require_picture(result: Images, source: Images) -> None:
    """Overflow gives NaN or black, which must reach neither the cache nor the loss."""
    if not result.isfinite().all():
        fault = "non-finite values"
    elif result.max() < 1 / 255 and source.mean() > 0.05:
        fault = "a black image"
    else:
        return
    raise UserError(
        f"The upsampler returned {fault}. Check its weights; for a diffusion model on CUDA, try "
        f"{OPTION}.half-precision False."
    )
