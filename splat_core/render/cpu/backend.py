"""The kernels as autograd functions."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.gaussians import Gaussians
from splat_core.kernels.launch import workers
from splat_core.render.cpu import layout as col
from splat_core.render.cpu.composite import composite, composite_backward
from splat_core.render.cpu.project import project, project_backward
from splat_core.render.cpu.shade import shade, shade_backward
from splat_core.render.cpu.tile_state import STATE_SIZE
from splat_core.render.cpu.tiling import list_by_tile
from splat_core.render.records import MIN_ALPHA, Footprints, Rendering, RenderOptions
from splat_core.render.surfels import ProjectedSurfels
from splat_core.view import View

_COLORS = slice(col.RED, col.BLUE + 1)


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, view: View, options: RenderOptions, pose: Tensor, eye: Tensor, *fields: Tensor) -> Any:
        means, quats, scales, opacities, colors = (field.contiguous() for field in fields)
        (fx, _, cx), (_, fy, cy), _ = view.intrinsics.tolist()
        camera = torch.tensor(
            [*pose[:3].tolist(), [fx, fy, cx, cy], [view.width, view.height, options.dilation, 0]], dtype=torch.double
        )
        splats, radii = torch.empty(len(means), col.COLUMNS), torch.empty(len(means), dtype=torch.int32)
        project(workers(), camera, options.antialiased, means, quats, scales, opacities, splats, radii)
        if colors.ndim == 3:
            shade(workers(), eye, means, colors.flatten(1), splats)
        else:
            splats[:, _COLORS] = colors.nan_to_num(0.0, 0.0, 0.0)
        ctx.save_for_backward(camera, eye, means, quats, scales, opacities, colors, splats)
        ctx.antialiased = options.antialiased
        ctx.mark_non_differentiable(radii)
        return splats, radii

    @staticmethod
    def backward(ctx: Any, d_splats: Tensor, _: Tensor) -> Any:
        camera, eye, *geometry, colors, splats = ctx.saved_tensors
        d_geometry = [torch.zeros_like(field) for field in geometry]
        pose_wanted = ctx.needs_input_grad[2]
        if colors.ndim == 3:
            d_colors = torch.empty_like(colors)
            shade_backward(
                workers(), eye, geometry[0], colors.flatten(1), splats, d_splats, d_geometry[0], d_colors.flatten(1)
            )
        else:
            d_colors = d_splats[:, _COLORS]
        d_eye = -d_geometry[0].sum(0, keepdim=True) if pose_wanted else None
        d_poses = torch.zeros(workers(), 4 if pose_wanted else 0, 4, dtype=torch.double)
        project_backward(workers(), camera, ctx.antialiased, *geometry, splats, d_splats, *d_geometry, d_poses)
        return None, None, d_poses.sum(0).float() if pose_wanted else None, d_eye, *d_geometry, d_colors


class _Composite(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, splats: Tensor, view: View, depth: bool, tilted: bool) -> Tensor:
        starts, entries = list_by_tile(splats, view.width, view.height)
        image = torch.empty(5 if depth else 4, view.height, view.width)
        stops = torch.empty(len(starts) - 1, dtype=torch.int64)
        composite(splats, starts, entries, tilted, torch.empty(workers(), STATE_SIZE), image, stops)
        ctx.save_for_backward(splats, image)
        ctx.tiling = starts, stops, entries, tilted
        return image

    @staticmethod
    def backward(ctx: Any, d_image: Tensor) -> Any:
        splats, image = ctx.saved_tensors
        d_entries, d_splats = torch.empty(len(ctx.tiling[2]), col.COLUMNS), torch.zeros_like(splats)
        states = torch.empty(workers(), STATE_SIZE)
        composite_backward(splats, *ctx.tiling, states, image, d_image.contiguous(), d_entries, d_splats)
        return d_splats, None, None, None


def _draw(splats: Tensor, view: View, depth: bool, tilted: bool, footprints: Footprints | None = None) -> Rendering:
    planes = _Composite.apply(splats, view, depth, tilted).split([3, 1, 1] if depth else [3, 1])
    color, alpha, *summed_depth = (plane.permute(1, 2, 0) for plane in planes)
    return Rendering(color, alpha, summed_depth[0] / alpha.clamp_min(1e-10) if depth else None, footprints)


def render_gaussians(gaussians: Gaussians, view: View, options: RenderOptions) -> Rendering:
    splats, radii = _Project.apply(
        view, options, view.world_to_camera, view.position[None],
        gaussians.means, gaussians.quats, gaussians.scales, gaussians.opacities, gaussians.colors,
    )  # fmt: skip
    gradients: list[Tensor] = []
    if splats.requires_grad:
        splats.register_hook(gradients.append)
    first = col.ABS_X if options.absgrad else col.X
    footprints = Footprints(radii, lambda: gradients[-1][:, first : first + 2])
    return _draw(splats, view, options.depth, tilted=False, footprints=footprints)


def render_surfels(surfels: ProjectedSurfels, colors: Float[Tensor, "n 3"], view: View) -> Rendering:
    a, b, c, d = surfels.jacobians.flatten(1).unbind(1)
    determinant = a * d - b * c
    # The rows of the inverse Jacobian take a pixel offset to the surfel's own axes.
    ux, uy, vx, vy = d / determinant, -b / determinant, -c / determinant, a / determinant
    slope_u, slope_v = surfels.slopes.unbind(1)
    first = torch.where(surfels.drawn[:, None], surfels.box_centres - surfels.box_half_sizes - 0.5, torch.inf).ceil()
    last = (surfels.box_centres + surfels.box_half_sizes - 0.5).floor()
    columns = [
        *surfels.centres.unbind(1),
        ux * ux + vx * vx, ux * uy + vx * vy, uy * uy + vy * vy,
        surfels.opacities.clamp_min(MIN_ALPHA).log(),
        *colors.unbind(1),
        surfels.depths,
        -(slope_u * ux + slope_v * vx), -(slope_u * uy + slope_v * vy),
        *first.unbind(1), *last.unbind(1),
    ]  # fmt: skip
    return _draw(torch.stack(columns).T.contiguous(), view, depth=False, tilted=True)
