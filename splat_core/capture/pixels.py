"""The record of one decoded image."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor

from splat_core.images.resampling import resize


@dataclass(frozen=True)
class Pixels:
    rgb: UInt8[Tensor, "height width 3"]
    """Over black."""
    alpha: UInt8[Tensor, "height width 1"] | None = None
    mask: Bool[Tensor, "height width"] | None = None
    """False where the image must be ignored."""

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts())

    def parts(self) -> list[Tensor]:
        return [part for part in (self.rgb, self.alpha, self.mask) if part is not None]

    def map(self, function: Callable[[Tensor], Tensor]) -> Pixels:
        alpha, mask = (None if part is None else function(part) for part in (self.alpha, self.mask))
        return Pixels(function(self.rgb), alpha, mask)

    def to(self, device: torch.device | str) -> Pixels:
        """Also lays the colours out in planes, as the loss reads them."""
        rgb = self.rgb.permute(2, 0, 1).contiguous().permute(1, 2, 0)
        return Pixels(rgb, self.alpha, self.mask).map(lambda part: part.to(device))

    def shrunk(self, factor: int) -> Pixels:
        """Each pixel is the mean of those that it covers, and is masked if any of them is."""
        if factor == 1:
            return self
        size = max(1, self.rgb.shape[1] // factor), max(1, self.rgb.shape[0] // factor)

        def means(part: Tensor) -> Tensor:
            return resize(part.float(), size, "area")

        alpha = None if self.alpha is None else means(self.alpha).round().byte()
        mask = None if self.mask is None else means(~self.mask[..., None])[..., 0] == 0
        return Pixels(means(self.rgb).round().byte(), alpha, mask)

    def solid(self) -> Bool[Tensor, "height width"]:
        """Where it is opaque and not masked."""
        kept = torch.ones_like(self.rgb[..., 0], dtype=torch.bool) if self.mask is None else self.mask
        return kept if self.alpha is None else kept & (self.alpha[..., 0] == 255)

    def over(self, background: Float[Tensor, "3"]) -> Float[Tensor, "height width 3"]:
        color = self.rgb.float().div_(255)
        return color if self.alpha is None else color.addcmul_(1 - self.alpha / 255, background).clamp_(max=1)
