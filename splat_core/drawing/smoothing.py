"""Mip-Splatting's filters. With the 3D one, no Gaussian is finer than the closest camera's pixels can tell."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.gaussians import Gaussians
from splat_core.render import RenderOptions
from splat_core.render.records import NEAR_PLANE
from splat_core.view import View

PIXEL_FILTER = RenderOptions(antialiased=True, dilation=0.1)
"""The 2D one. A smoothed scene is always drawn with it."""


@torch.no_grad()
def pixel_sizes(means: Float[Tensor, "n 3"], views: Sequence[View]) -> Float[Tensor, " n"]:
    """The world size of the smallest pixel that looks at each point; the largest such size for unseen points."""
    sizes = torch.full_like(means[:, 0], torch.inf)
    for view in views:
        pixels, z = view.project(means)
        inside = ((pixels / pixels.new_tensor([view.width, view.height]) - 0.5).abs().amax(1) < 0.65) & (z > NEAR_PLANE)
        sizes = torch.where(inside, sizes.minimum(z / view.intrinsics[0, 0]), sizes)
    return sizes.minimum(sizes.nan_to_num(posinf=0).max()) if len(sizes) else sizes


def smoothed(gaussians: Gaussians, variances: Float[Tensor, "n 1"]) -> Gaussians:
    """Convolved with a sphere of this variance; the opacity falls as the volume grows."""
    scales = torch.addcmul(variances, gaussians.scales, gaussians.scales).sqrt()
    x, y, z = (gaussians.scales / scales).unbind(1)
    return replace(gaussians, scales=scales, opacities=gaussians.opacities * x * y * z)
