"""Our own kernels' passes as autograd functions, for either device."""

from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.gaussians import Gaussians
from splat_core.kernels.backends import backend_of
from splat_core.render import layout as col
from splat_core.render.passes import GEOMETRY, Fields, Passes, Planes, Setup, Splats
from splat_core.render.records import Footprints, Rendering, RenderOptions
from splat_core.render.surfels import ProjectedSurfels, splats_of
from splat_core.view import View

_COLORS = slice(col.RED, col.BLUE + 1)


def passes_on(device: torch.device) -> Passes:
    if backend_of(device) == "triton":
        from splat_core.render.gpu import backend as on_gpu

        return on_gpu
    from splat_core.render.cpu import backend as on_cpu

    return on_cpu


class Project(torch.autograd.Function):
    """Takes the view's pose once more, for autograd to see. Stored fields' colours count as constants."""

    @staticmethod
    def forward(ctx: Any, setup: Setup, pose: Tensor, *tensors: Tensor) -> Any:
        fields = Fields(*tensors)
        ctx.passes, ctx.setup = passes_on(pose.device), setup
        splats, radii = ctx.passes.project(setup, fields)
        if not setup.shaded:
            splats[:, _COLORS] = fields.dc.nan_to_num(0.0, 0.0, 0.0)
        ctx.save_for_backward(splats, *fields)
        ctx.mark_non_differentiable(radii)
        return splats, radii

    @staticmethod
    def backward(ctx: Any, d_splats: Splats, _: Tensor) -> Any:
        splats, *tensors = ctx.saved_tensors
        fields, setup = Fields(*tensors), replace(ctx.setup, sh_degree=None) if ctx.setup.stored else ctx.setup
        d_colors = torch.empty_like(fields.dc if setup.shaded else fields.dc[:0])
        gradients = Fields._make([*map(torch.empty_like, fields[:GEOMETRY]), d_colors, d_colors])
        d_splats, with_pose = d_splats.contiguous(), ctx.needs_input_grad[1]
        d_pose = ctx.passes.project_backward(setup, fields, splats, d_splats, gradients, with_pose)
        d_dc = None if setup.stored else d_colors if setup.shaded else d_splats[:, _COLORS]
        return None, d_pose, *gradients[:GEOMETRY], d_dc, None


class Composite(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, splats: Splats, view: View, options: RenderOptions, tilted: bool) -> Planes:
        ctx.passes = passes_on(splats.device)
        image, ctx.tiling = ctx.passes.composite(splats, view, options, tilted)
        ctx.save_for_backward(splats, image)
        return image

    @staticmethod
    def backward(ctx: Any, d_image: Planes) -> Any:
        splats, image = ctx.saved_tensors
        return ctx.passes.composite_backward(splats, ctx.tiling, image, d_image.contiguous()), None, None, None


def draw(splats: Splats, view: View, options: RenderOptions, tilted: bool = False) -> Rendering:
    planes = Composite.apply(splats, view, options, tilted).split([3, 1, 1] if options.depth else [3, 1])
    color, alpha, *summed_depth = (plane.permute(1, 2, 0) for plane in planes)
    return Rendering(color, alpha, summed_depth[0] / alpha.clamp_min(1e-10) if options.depth else None)


def fields_of(gaussians: Gaussians) -> Fields:
    colors = gaussians.colors.flatten(1).contiguous()
    geometry = gaussians.means, gaussians.quats, gaussians.scales, gaussians.opacities[:, None]
    return Fields._make([*(field.contiguous() for field in geometry), colors, colors])


def render_gaussians(gaussians: Gaussians, view: View, options: RenderOptions) -> Rendering:
    setup = Setup(view, options, gaussians.sh_degree)
    splats, radii = Project.apply(setup, view.world_to_camera, *fields_of(gaussians))
    gradients: list[Tensor] = []
    if splats.requires_grad:
        splats.register_hook(gradients.append)
    first = setup.centre_column
    return replace(
        draw(splats, view, options), footprints=Footprints(radii.int(), lambda: gradients[-1][:, first : first + 2])
    )


def render_surfels(surfels: ProjectedSurfels, colors: Float[Tensor, "n 3"], view: View) -> Rendering:
    return draw(splats_of(surfels, colors), view, RenderOptions(), tilted=True)
