"""The Gaussian fidelity score: does some view see this Gaussian from clearly closer than another?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from gsplat.utils import normalized_quat_to_rotmat
from jaxtyping import Float, Int
from torch import Tensor

from splat_core.gaussians import Gaussians
from splat_core.render import RenderOptions, render
from splat_core.view import View

MIN_CONTRIBUTION = 0.01
"""A view sees a Gaussian that adds more than this to its pixels in all, so not a hidden one."""
MIN_VIEWS = 3


@dataclass(frozen=True)
class Fidelity:
    scores: Float[Tensor, " n"]
    """Near 1 where a closer photo has the detail, near 0 where only super-resolution could add any."""
    closest_views: Int[Tensor, " n"]
    """The view in which each Gaussian is largest; -1 if none sees it."""


def screen_radii(means: Float[Tensor, "n 3"], axes: Float[Tensor, "n 3 3"], view: View) -> Float[Tensor, " n"]:
    """3·√(largest eigenvalue) in pixels. The renderer's radii are dilated and rounded, which would flatten ratios."""
    (pixels, depths), linear = view.project(means), view.projection[:, :3]
    jacobians = (linear[:2] - pixels[..., None] * linear[2]) / depths[:, None, None]
    p, q = (jacobians[..., None] * axes[:, None]).sum(2).unbind(1)
    xx, xy, yy = (p * p).sum(1), (p * q).sum(1), (q * q).sum(1)
    return 3 * ((xx + yy) / 2 + torch.hypot((xx - yy) / 2, xy)).sqrt()


@torch.enable_grad()
def contributions(gaussians: Gaussians, view: View, options: RenderOptions) -> Float[Tensor, " n"]:
    """Each Gaussian's blending weights summed over the image, which is the image sum's gradient by its colour."""
    colors = torch.ones_like(gaussians.means, requires_grad=True)
    image = render(replace(gaussians.map(Tensor.detach), colors=colors), view, options).color
    return torch.autograd.grad(image.sum(), colors)[0][:, 0]


@torch.no_grad()
def fidelity(
    gaussians: Gaussians, views: Sequence[View], threshold: float, softness: float, options: RenderOptions
) -> Fidelity:
    """score = σ((r_max / r_min − τ) / k) over the views that see each Gaussian, taken one view at a time."""
    rotations = normalized_quat_to_rotmat(torch.nn.functional.normalize(gaussians.quats, dim=1))
    axes = rotations * gaussians.scales[:, None]
    largest, smallest = torch.zeros_like(gaussians.opacities), torch.full_like(gaussians.opacities, torch.inf)
    counts, closest = torch.zeros_like(largest), torch.full_like(largest, -1, dtype=torch.int32)
    for index, view in enumerate(views):
        seen = contributions(gaussians, view, options) > MIN_CONTRIBUTION
        radii = screen_radii(gaussians.means, axes, view)
        closest.masked_fill_(seen & (radii > largest), index)
        largest = torch.where(seen, largest.maximum(radii), largest)
        smallest = torch.where(seen, smallest.minimum(radii), smallest)
        counts += seen
    scores = ((largest / smallest.clamp_min(1e-20) - threshold) / softness).sigmoid()
    return Fidelity(torch.where(counts >= MIN_VIEWS, scores, 0), closest)
