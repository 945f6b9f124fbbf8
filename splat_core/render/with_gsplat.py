"""The other backend for CUDA: gsplat's public functions and nothing else."""

import math

import gsplat
import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.gaussians import Gaussians
from splat_core.render.records import NEAR_PLANE, Footprints, Rendering, RenderOptions
from splat_core.render.surfels import ProjectedSurfels
from splat_core.view import View

_TILE = 16


def render_gaussians(gaussians: Gaussians, view: View, options: RenderOptions) -> Rendering:
    images, alphas, info = gsplat.rasterization(
        gaussians.means,
        gaussians.quats,
        gaussians.scales,
        gaussians.opacities,
        gaussians.colors,
        view.world_to_camera[None],
        view.intrinsics[None],
        view.width,
        view.height,
        near_plane=NEAR_PLANE,
        eps2d=options.dilation,
        sh_degree=gaussians.sh_degree,
        packed=False,
        render_mode="RGB+ED" if options.depth else "RGB",
        absgrad=options.absgrad,
        rasterize_mode="antialiased" if options.antialiased else "classic",
    )
    centres = info["means2d"]
    if centres.requires_grad and not options.absgrad:
        centres.retain_grad()
    footprints = Footprints(info["radii"][0], lambda: (centres.absgrad if options.absgrad else centres.grad)[0])
    image = images.squeeze(0)
    color, depth = image.split([3, 1], dim=2) if options.depth else (image, None)
    return Rendering(color, alphas.squeeze(0), depth, footprints)


def render_surfels(surfels: ProjectedSurfels, colors: Float[Tensor, "n 3"], view: View) -> Rendering:
    last_row = torch.nn.functional.pad(surfels.slopes, (0, 1), value=1.0)[:, None]
    first_rows = torch.nn.functional.pad(surfels.jacobians, (0, 1)) + surfels.centres[..., None] * last_row
    radii = torch.where(surfels.drawn, surfels.box_half_sizes.amax(1).ceil().clamp(max=1e6), 0).int()
    tiles = math.ceil(view.width / _TILE), math.ceil(view.height / _TILE)
    _, keys, order = gsplat.isect_tiles(surfels.box_centres[None], radii[None], surfels.depths[None], _TILE, *tiles)
    # gsplat reads these centres only for its low-pass filter, which would hide holes: put them out of its reach.
    far_away = torch.full_like(surfels.centres, -1e6)[None]
    images, alphas, *_ = gsplat.rasterize_to_pixels_2dgs(
        means2d=far_away,
        ray_transforms=torch.cat([first_rows, last_row], dim=1)[None],
        colors=colors[None],
        opacities=surfels.opacities[None],
        normals=torch.zeros_like(colors)[None],
        densify=torch.zeros_like(far_away),
        image_width=view.width,
        image_height=view.height,
        tile_size=_TILE,
        isect_offsets=gsplat.isect_offset_encode(keys, 1, *tiles),
        flatten_ids=order,
    )
    return Rendering(images.squeeze(0), alphas.squeeze(0))
