"""A scene with all that decides its look."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.gaussians import Gaussians
from splat_core.render import RenderOptions, render
from splat_core.view import View


@dataclass(frozen=True)
class Picture:
    rgb: Float[Tensor, "height width 3"]
    """Over the background, from 0 to 1."""
    alpha: Float[Tensor, "height width 1"]
    depth: Float[Tensor, "height width 1"]
    """0 where nothing shows."""


@dataclass(frozen=True)
class ShownScene:
    gaussians: Gaussians
    options: RenderOptions
    background: Float[Tensor, "3"]

    @torch.no_grad()
    def draw(self, view: View) -> Picture:
        rendering = render(self.gaussians, view, replace(self.options, depth=True))
        assert rendering.depth is not None
        return Picture(rendering.over(self.background).clamp(0, 1), rendering.alpha, rendering.depth)
