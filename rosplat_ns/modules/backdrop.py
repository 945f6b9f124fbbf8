"""Large, soft Gaussians behind and around the predicted surfaces, for the places where no input view looked."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from rosplat_ns.backbones.interface import PosedImages
from splat_core.gaussians import Gaussians, rgb_to_sh
from splat_core.geometry.cameras import CameraBatch, clearance, image_grid, land, sample
from splat_core.images.inpaint import inpaint

CELLS = 1200
"""In each view."""
MARGIN = 0.5
"""How far a view is continued past each border, as a share of its size."""
SETBACK = 1.1
REACH = 2
"""A cell lies behind all surfaces within so many cells, which is about as far as its Gaussian spreads."""
LEAST_CLEARANCE = 1.5
DOME_POINTS = 400


@torch.no_grad()
def make_backdrop(
    inputs: PosedImages,
    depth: Float[Tensor, "views height width"],
    sh_degree: int,
    sky: Bool[Tensor, "views height width"] | None = None,
) -> Gaussians:
    """The dome comes last. The `sky` is continued apart from the rest, since there is nothing halfway between them."""
    cameras = inputs.cameras
    sky = torch.zeros_like(depth, dtype=torch.bool) if sky is None else sky
    points, sizes, colors = _continued_views(cameras, inputs, depth, sky)
    dome = _dome(cameras, points, colors)
    points, sizes, colors = (torch.cat(parts) for parts in zip((points, sizes, colors), dome, strict=True))
    return Gaussians(
        means=points,
        quats=F.pad(torch.ones_like(sizes)[:, None], (0, 3)),
        scales=sizes[:, None].repeat(1, 3),
        opacities=torch.full_like(sizes, 0.9),
        colors=F.pad(rgb_to_sh(colors)[:, None], (0, 0, 0, (sh_degree + 1) ** 2 - 1)),
    )


def _continued_views(
    cameras: CameraBatch, inputs: PosedImages, depth: Tensor, sky: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each view's background, coarse, continued behind its foreground and past its borders. Points, sizes, colours."""
    count, height, width = depth.shape
    cell = max(1.0, math.sqrt(height * width / CELLS))
    rows, columns = max(1, round(height / cell)), max(1, round(width / cell))
    pad_y, pad_x = round(MARGIN * rows), round(MARGIN * columns)
    padding = (pad_x, pad_x, pad_y, pad_y)

    def continued(maps: Tensor, weights: Tensor) -> Tensor:
        total, known = (
            F.adaptive_avg_pool2d(part, (rows, columns)) for part in (maps.where(weights, 0), weights.float())
        )
        return inpaint(F.pad(total / known.clamp(min=1e-6), padding), F.pad(known, padding))

    depth, sky, valid = depth[:, None], sky[:, None], inputs.valid[:, None] > 0
    far = F.max_pool2d(1 / continued(1 / depth, valid & ~sky), 2 * REACH + 1, 1, REACH)
    is_background = depth > 0.8 * F.interpolate(
        far[..., pad_y : pad_y + rows, pad_x : pad_x + columns], (height, width)
    )
    colors = continued(inputs.images, valid & ~sky & is_background)
    if sky.any():
        is_sky = F.max_pool2d(continued(sky.float(), valid), 2 * REACH + 1, 1, REACH) > 0.5
        far, colors = continued(depth, sky).where(is_sky, far), continued(inputs.images, sky).where(is_sky, colors)

    grid = image_grid(rows + 2 * pad_y, columns + 2 * pad_x, depth.device)
    extent = depth.new_tensor([1 + 2 * pad_x / columns, 1 + 2 * pad_y / rows, 1])[:, None]
    grid = grid * extent
    points = cameras.positions[..., None] + cameras.rays(grid) * SETBACK * far.flatten(2)
    sizes = far.flatten(1) * (1.6 * SETBACK / columns) / cameras.lenses[:, 0, :1]
    points, sizes, colors = points.mT.reshape(-1, 3), sizes.flatten(), colors.flatten(2).mT.reshape(-1, 3)
    keep = sizes.isfinite() & (clearance(points.T, cameras.positions, inputs.depth_range[:, 0]) > LEAST_CLEARANCE)
    for view in range(count):  # Whatever is in front of a view's own continuation could hide a real surface.
        projected = cameras[view].project((points - cameras.positions[view]).T)
        where, inside = land(projected / extent)
        keep &= ~(inside & (projected[2] < sample(far[view, None], where[None, None].nan_to_num()).flatten()))
    return points[keep], sizes[keep], colors[keep]


def _dome(cameras: CameraBatch, points: Tensor, colors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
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
