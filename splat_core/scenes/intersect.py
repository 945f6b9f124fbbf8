"""The first solid along each pixel's ray."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from splat_core.scenes.scene import Scene, Shape
from splat_core.view import View

TILE = 16
FAR = 1e9


def ray_slopes(view: View, columns: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """x / z and y / z of the rays through these image coordinates."""
    k = view.intrinsics
    return (columns - k[0, 2]) / k[0, 0], (rows - k[1, 2]) / k[1, 1]


def camera_to_solids(scene: Scene, view: View) -> tuple[Float[Tensor, "n 3 3"], Float[Tensor, "n 3"]]:
    """The affine maps from the camera's frame to those in which each solid fills [-1, 1]³."""
    from_world = scene.rotations.mT / scene.half_sizes[..., None]
    return from_world @ view.world_to_camera[:3, :3].T, (from_world * (view.position - scene.centres)[:, None]).sum(-1)


def first_hits(scene: Scene, view: View) -> tuple[Float[Tensor, "height width"], Int[Tensor, "height width"]]:
    """The z and the index of the nearest solid. Rays that hit nothing get `FAR` and solid 0."""
    device = scene.centres.device
    across, down = -(-view.width // TILE), -(-view.height // TILE)
    columns, rows = (torch.arange(tiles * TILE, device=device).view(tiles, TILE) + 0.5 for tiles in (across, down))
    x, y = ray_slopes(view, columns, rows)
    candidates = _solids_in_tiles(scene, view, x, y)
    linear, origins = camera_to_solids(scene, view)

    # Positive floats sort as their bits do, so one integer minimum finds the depth and its solid together.
    nearest = _pack(torch.full((down * across, TILE * TILE), FAR, device=device), 0)
    for shape in Shape:
        solid, row, column = (candidates & (scene.shapes == shape)[:, None, None]).nonzero(as_tuple=True)
        of_x, of_y, of_z = linear[solid].permute(2, 1, 0)[..., None]
        directions = (of_x * x[column] + of_z)[:, :, None] + (of_y * y[row])[..., None]
        depth = _distance(shape, origins[solid].T[..., None], directions.flatten(2))
        tile = (row * across + column)[:, None].expand_as(depth)
        nearest.scatter_reduce_(0, tile, _pack(depth, solid[:, None]), "amin")
    image = nearest.view(down, across, TILE, TILE).transpose(1, 2).reshape(down * TILE, -1)[: view.height, : view.width]
    return (image >> 32).int().view(torch.float32), image & 0xFFFFFFFF


def _pack(depth: Tensor, solid: Tensor | int) -> Tensor:
    return depth.view(torch.int32).long() << 32 | solid


def _solids_in_tiles(scene: Scene, view: View, x: Tensor, y: Tensor) -> Tensor:
    """[solids, tile rows, tile columns]: False where the solid's box lies wholly outside a side of the tile's cone."""
    signs = torch.tensor([-1.0, 1.0], device=x.device)
    corners = torch.cartesian_prod(signs, signs, signs) * scene.half_sizes[:, None] @ scene.rotations.mT
    corners = (corners + scene.centres[:, None] - view.position) @ view.world_to_camera[:3, :3].T
    corner_x, corner_y, corner_z = corners[..., None].unbind(2)

    def between(side: Tensor, slopes: Tensor) -> Tensor:
        return (side >= slopes[:, 0] * corner_z).any(1) & (side <= slopes[:, -1] * corner_z).any(1)

    return between(corner_y, y)[:, :, None] & between(corner_x, x)[:, None] & (corner_z > 0).any(1, keepdim=True)


def _distance(shape: Shape, origin: Float[Tensor, "3 tiles 1"], direction: Float[Tensor, "3 tiles rays"]) -> Tensor:
    """Every shape is a round part over its first axes, cut by flat slabs along the others."""
    round_axes = {Shape.BOX: 0, Shape.CYLINDER: 2, Shape.BALL: 3}[shape]
    spans = []
    if round_axes:
        start, step = origin[:round_axes], direction[:round_axes]
        speed = step.square().sum(0)
        middle = -(start * step).sum(0) / speed
        spans.append((middle, ((1 - (start + middle * step).square().sum(0)) / speed).sqrt()))
    for start, step in zip(origin[round_axes:], direction[round_axes:], strict=True):
        slowness = 1 / (step + 1e-12)
        spans.append((-start * slowness, slowness.abs()))
    enter = torch.stack([middle - half for middle, half in spans]).amax(0)
    leave = torch.stack([middle + half for middle, half in spans]).amin(0)
    return torch.where((enter < leave) & (leave > 0), torch.where(enter > 0, enter, leave), FAR)
