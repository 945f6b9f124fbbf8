"""What a capture's camera did to every photo, beyond a clean bicubic shrink."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float
from PIL import JpegImagePlugin
from torch import Tensor

LUMA = (0.299, 0.587, 0.114)
_BOTH_WAYS = 2  # Pillow's number for 4:2:0.
_HALVED_HUE_BLUR = 1.0  # Averaging pairs adds 0.25 px², and interpolating between them 0.75.

Planes = Float[Tensor, "*batch 3 height width"]


@dataclass(frozen=True)
class Jpeg:
    tables: tuple[tuple[int, ...], ...]
    subsampling: int

    @staticmethod
    def of(image: JpegImagePlugin.JpegImageFile) -> "Jpeg":
        return Jpeg(tuple(map(tuple, image.quantization.values())), JpegImagePlugin.get_sampling(image))


@dataclass(frozen=True)
class Flaws:
    blur: float = 0.0
    """A Gaussian's σ, in photo pixels."""
    noise: float = 0.0
    """σ, where white is 1."""
    jpeg: Jpeg | None = None

    @property
    def color_blur(self) -> float:
        """The σ that hue gets on top, where it was stored at half size."""
        return _HALVED_HUE_BLUR if self.jpeg and self.jpeg.subsampling == _BOTH_WAYS else 0.0

    def blurred(self, images: Planes, extra: Float[Tensor, "*batch 3"] | None = None) -> Planes:
        """Differentiable. `extra` adds to the blur's covariance: xx, yy and xy, in px²."""
        if extra is None and not (self.blur or self.color_blur):
            return images
        height, width = images.shape[-2:]
        margin = 4 + math.ceil(3 * math.hypot(self.blur, self.color_blur))
        # Sizes that are multiples of 16 transform several times faster than primes.
        after_x, after_y = (margin + -(side + 2 * margin) % 16 for side in (width, height))
        padded = torch.nn.functional.pad(images, (margin, after_x, margin, after_y), mode="replicate")
        y = 2 * math.pi * torch.fft.fftfreq(padded.shape[-2], device=images.device)[:, None]
        x = 2 * math.pi * torch.fft.rfftfreq(padded.shape[-1], device=images.device)
        exponent = self.blur**2 * (x * x + y * y)
        if extra is not None:
            xx, yy, xy = extra[..., None, None, None].unbind(-4)
            exponent = exponent + xx * (x * x) + yy * (y * y) + 2 * xy * (x * y)
        spectrum = torch.fft.rfft2(padded)
        if self.color_blur:
            grey = luma(spectrum)
            spectrum = grey + (spectrum - grey) * (-0.5 * self.color_blur**2 * (x * x + y * y)).exp()
        result = torch.fft.irfft2(spectrum * (-0.5 * exponent).exp(), padded.shape[-2:])
        return result[..., margin : margin + height, margin : margin + width]


def luma(images: Planes) -> Float[Tensor, "*batch 1 height width"]:
    red, green, blue = images.split(1, dim=-3)
    return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue


CLEAN = Flaws()
