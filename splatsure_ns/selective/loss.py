"""SplatSuRe's two losses."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from splat_core.capture.pixels import Pixels
from splat_core.photometric import photometric_loss

Image = Float[Tensor, "height width 3"]


@dataclass(frozen=True)
class SrTarget:
    pixels: Pixels
    weights: Float[Tensor, "height width"]

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes + self.weights.nbytes

    def parts(self) -> list[Tensor]:
        return [*self.pixels.parts(), self.weights]

    def map(self, function: Callable[[Tensor], Tensor]) -> "SrTarget":
        return SrTarget(self.pixels.map(function), function(self.weights))


def masked_loss(
    image: Image,
    target: Image,
    mask: Bool[Tensor, "height width"] | None,
    ssim_weight: float,
    weights: Float[Tensor, "height width"] | None = None,
) -> Float[Tensor, ""]:
    """The mean over unmasked pixels only, so that a large mask does not weaken it."""
    if mask is not None:
        image = torch.where(mask[..., None], image, target)  # Or SSIM's window would reach under the mask.
        kept = mask.float()
        weights = (kept if weights is None else kept * weights) / kept.mean().clamp_min(1e-6)
    return photometric_loss(image, target, ssim_weight, weights)
