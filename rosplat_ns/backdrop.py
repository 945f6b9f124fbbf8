"""Large, soft Gaussians behind and around the predicted surfaces, for the places where no input view looked."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from rosplat_ns.backbones.interface import PosedImages
from rosplat_ns.geometry import Cameras, image_grid, land, sample
from rosplat_ns.inpaint import inpaint
from splat_core.gaussians import Gaussians, rgb_to_sh

CELLS = 1200
"""In each view."""
MARGIN = 0.5
"""How far a view is continued past each border, as a share of its size."""
SETBACK = 1.06
DOME_POINTS = 400


@torch.no_grad()
def make_backdrop(inputs: PosedImages, depth: Float[Tensor, "views height width"], sh_degree: int) -> Gaussians:
    cameras = Cameras.of(inputs)
    valid = torch.ones_like(depth) if inputs.masks is None else inputs.masks.float()
    points, sizes, colors = _continued_views(cameras, inputs.images, depth, valid)
    dome = _dome(cameras, points, colors)
    points, sizes, colors = (torch.cat(parts) for parts in zip((points, sizes, colors), dome, strict=True))
    return Gaussians(
        means=points,
        quats=F.pad(torch.ones_like(sizes)[:, None], (0, 3)),
        scales=sizes[:, None].repeat(1, 3),
        opacities=torch.full_like(sizes, 0.9),
        colors=F.pad(rgb_to_sh(colors)[:, None], (0, 0, 0, (sh_degree + 1) ** 2 - 1)),
    )


def _continued_views(cameras: Cameras, images: Tensor, depth: Tensor, valid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each view's background, coarse, continued behind its foreground and past its borders. Points, sizes, colours."""
    count, height, width = depth.shape
    cell = max(1.0, math.sqrt(height * width / CELLS))
    rows, columns = max(1, round(height / cell)), max(1, round(width / cell))
    pad_y, pad_x = round(MARGIN * rows), round(MARGIN * columns)
    known = F.adaptive_avg_pool2d(valid[:, None], (rows, columns))
    maps = torch.cat([images, 1 / depth[:, None]], dim=1).where(valid[:, None] > 0, 0)
    maps = F.adaptive_avg_pool2d(maps, (rows, columns)) / known.clamp(min=1e-6)
    maps = inpaint(*(F.pad(part, (pad_x, pad_x, pad_y, pad_y)) for part in (maps, known)))
    colors, far = maps[:, :3], F.max_pool2d(1 / maps[:, 3:], 3, 1, 1) * SETBACK

    grid = image_grid(rows + 2 * pad_y, columns + 2 * pad_x, depth.device)
    grid[0] *= 1 + 2 * pad_x / columns
    grid[1] *= 1 + 2 * pad_y / rows
    points = cameras.positions[..., None] + cameras.rays(grid) * far.flatten(2)
    sizes = far.flatten(1) * (1.6 / columns) / cameras.lenses[:, 0, :1]
    points, sizes, colors = points.mT.reshape(-1, 3), sizes.flatten(), colors.flatten(2).mT.reshape(-1, 3)
    keep = (known.flatten(1).amax(1) > 0).repeat_interleave(grid.shape[1]) & sizes.isfinite()
    surfaces = F.adaptive_max_pool2d((depth * valid)[:, None], (rows, columns))
    for view in range(count):
        projected = cameras[view].project((points - cameras.positions[view]).T)
        where, inside = land(projected)
        keep &= ~(inside & (projected[2] < sample(surfaces[view, None], where[None, None].nan_to_num()).flatten()))
    return points[keep], sizes[keep], colors[keep]


def _dome(cameras: Cameras, points: Tensor, colors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A sphere around everything, coloured like what lies in each direction. It turns with the first camera."""
    number = torch.arange(DOME_POINTS, device=points.device)
    z, turn = 1 - (2 * number + 1) / DOME_POINTS, number * (math.pi * (3 - math.sqrt(5)))
    ring = (1 - z.square()).sqrt()
    directions = torch.stack([ring * turn.cos(), ring * turn.sin(), z], dim=1) @ cameras.rotations[0]
    centre = cameras.positions.mean(0)
    radius = 1.2 * (torch.cat([points, cameras.positions]) - centre).norm(dim=1).max()
    step = 1 + len(points) // 4096
    weights = (20 * directions @ F.normalize(points[::step] - centre, dim=1, eps=1e-30).T).softmax(1)
    size = radius * 0.9 * math.sqrt(4 * math.pi / DOME_POINTS)
    return centre + radius * directions, size.expand(DOME_POINTS), weights @ colors[::step]
