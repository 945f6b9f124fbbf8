"""Differentiable rendering: our Numba kernels on a CPU, and on CUDA our Triton kernels or gsplat."""

from types import ModuleType

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.gaussians import Gaussians
from splat_core.kernels.backends import backend_of
from splat_core.render.records import MAX_SH_DEGREE, Rendering, RenderOptions
from splat_core.render.surfels import project_surfels
from splat_core.view import View

__all__ = ["RenderOptions", "Rendering", "render", "render_surfels"]


def _backend(device: torch.device) -> ModuleType:
    if backend_of(device) == "gsplat":
        from splat_core.render import with_gsplat

        return with_gsplat
    from splat_core.render import splatting

    return splatting


def _empty(view: View, sources: Tensor, depth: bool) -> Rendering:
    blank = sources.sum().float().expand(view.height, view.width, 3).clone()  # Zero, but in the graph.
    return Rendering(blank, blank[..., :1], blank[..., :1] if depth else None)


def render(gaussians: Gaussians, view: View, options: RenderOptions = RenderOptions()) -> Rendering:  # noqa: B008
    """Gradients reach every field of the Gaussians, and the view's pose."""
    if (gaussians.sh_degree or 0) > MAX_SH_DEGREE:
        raise ValueError(f"Spherical harmonics go up to degree {MAX_SH_DEGREE}, not {gaussians.sh_degree}.")
    if not len(gaussians):
        return _empty(view, gaussians.opacities, options.depth)
    device = gaussians.means.device
    with torch.autocast(device.type, enabled=False):
        return _backend(device).render_gaussians(gaussians.map(Tensor.float), view, options)


def render_surfels(
    centres: Float[Tensor, "n 3"],
    axes: Float[Tensor, "n 3 2"],
    opacities: Float[Tensor, " n"],
    colors: Float[Tensor, "n 3"],
    view: View,
) -> Rendering:
    """Flat Gaussians, sampled exactly where each pixel's ray meets their plane, with no low-pass filter.

    The axes are in the world frame and one standard deviation long. The centres and the pose get no gradient.
    """
    if not len(centres):
        return _empty(view, opacities, depth=False)
    with torch.autocast(centres.device.type, enabled=False):
        surfels = project_surfels(centres.detach().float(), axes.float(), opacities.float(), view)
        return _backend(centres.device).render_surfels(surfels, colors.float(), view)
