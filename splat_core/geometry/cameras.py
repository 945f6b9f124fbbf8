"""Moving pixels between views. Image coordinates here run from -1 to 1 between the edges, as in `grid_sample`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from splat_core.view import View


@dataclass(frozen=True)
class CameraBatch:
    """Any number of pinhole cameras, free of a pixel grid. Autocast must be off: poses need full precision."""

    rotations: Float[Tensor, "*batch 3 3"]
    """World to camera."""
    positions: Float[Tensor, "*batch 3"]
    lenses: Float[Tensor, "*batch 3 3"]
    """Intrinsics that give image coordinates."""
    inverse_lenses: Float[Tensor, "*batch 3 3"]

    @staticmethod
    def of(views: Sequence[View]) -> CameraBatch:
        poses = torch.stack([view.world_to_camera for view in views])
        return CameraBatch.from_matrices(poses, torch.stack([view.resized(2, 2).intrinsics for view in views]), 2, 2)

    @staticmethod
    def from_matrices(
        world_to_camera: Float[Tensor, "n 4 4"], intrinsics: Float[Tensor, "n 3 3"], width: int, height: int
    ) -> CameraBatch:
        x_row, y_row, last_row = intrinsics.detach().unbind(1)
        lenses = torch.stack([x_row * (2 / width) - last_row, y_row * (2 / height) - last_row, last_row], dim=1)
        rotations, offsets = world_to_camera.detach()[:, :3].split(3, dim=2)
        return CameraBatch(rotations, -(rotations * offsets).sum(1), lenses, torch.linalg.inv_ex(lenses)[0])

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Tensor | slice | int | tuple | None) -> CameraBatch:
        return CameraBatch(self.rotations[index], self.positions[index], self.lenses[index], self.inverse_lenses[index])

    def rays(self, grid: Float[Tensor, "3 n"]) -> Float[Tensor, "*batch 3 n"]:
        """World directions that advance by one in z."""
        return self.rotations.mT @ self.inverse_lenses @ grid

    def project(self, offsets: Float[Tensor, "*batch 3 n"]) -> Float[Tensor, "*batch 3 n"]:
        """(x·z, y·z, z) of points given by their world offsets from the cameras."""
        return self.lenses @ self.rotations @ offsets

    def transfer(self, others: CameraBatch) -> Float[Tensor, "*batch 3 4"]:
        """Takes (x, y, 1, 1/z) here to (x', y', 1)·z'/z in the others."""
        turn = self.rotations.mT @ self.inverse_lenses
        return torch.cat([others.project(turn), others.project((self.positions - others.positions)[..., None])], dim=-1)


def image_grid(height: int, width: int, device: torch.device) -> Float[Tensor, "3 pixels"]:
    """(x, y, 1) of the pixel centres, row by row."""
    x, y = ((torch.arange(size, device=device) * 2 + 1 - size) * (1 / size) for size in (width, height))
    return torch.stack([x.repeat(height), y.repeat_interleave(width), torch.ones(height * width, device=device)])


def land(projected: Float[Tensor, "*batch 3 n"]) -> tuple[Float[Tensor, "*batch n 2"], Bool[Tensor, "*batch n"]]:
    """Image coordinates, and whether they are inside the image and in front of the camera."""
    x, y, z = projected.unbind(-2)
    inside = torch.maximum(x.abs(), y.abs()) < z
    z = z.clamp(min=1e-12)
    return torch.stack([x / z, y / z], dim=-1), inside


def reproject(
    cameras: CameraBatch, depth: Float[Tensor, "n height width"], others: CameraBatch
) -> tuple[Float[Tensor, "n others height width 2"], Float[Tensor, "n others height width"], Tensor]:
    """Where each view's pixels land in its own row of others, their z there, and whether they are in sight."""
    count, height, width = depth.shape
    grid = image_grid(height, width, depth.device).expand(count, -1, -1)
    projected = cameras[:, None].transfer(others).flatten(1, 2) @ torch.cat([grid, 1 / depth.flatten(1)[:, None]], 1)
    where, inside = land(projected.view(count, -1, 3, height * width))
    shape = (count, -1, height, width)
    return where.view(*shape, 2), projected[:, 2::3].view(shape) * depth[:, None], inside.view(shape)


def clearance(
    points: Float[Tensor, "*batch 3 n"], positions: Float[Tensor, "views 3"], near: Float[Tensor, " views"]
) -> Float[Tensor, "*batch n"]:
    """The distance to the closest camera in units of its near depth. Under 1 is where the photographer walked."""
    centre = positions.mean(0)
    points, positions = points - centre[:, None], positions - centre
    squares = points.square().sum(-2, keepdim=True) - 2 * positions @ points + positions.square().sum(1, keepdim=True)
    return (squares / near[:, None] ** 2).amin(-2).clamp(min=0).sqrt()


def sample(maps: Float[Tensor, "n channels height width"], where: Tensor, mode: str = "bilinear") -> Tensor:
    # On a NaN position, the backward pass of torch's CPU kernel writes out of bounds.
    return F.grid_sample(maps, where.nan_to_num(), mode=mode, padding_mode="border", align_corners=False)


def dilate(maps: Float[Tensor, "n *channels height width"]) -> Float[Tensor, "n *channels height width"]:
    """The greatest of each 3x3 neighbourhood, far faster on a CPU than `max_pool2d`."""
    padded = F.pad(maps, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2, :].maximum(padded[..., 1:-1, :]).maximum(padded[..., 2:, :])
    return rows[..., :-2].maximum(rows[..., 1:-1]).maximum(rows[..., 2:])


def tangents(
    cameras: CameraBatch, depth: Float[Tensor, "views height width"], max_slope: float = 4.0
) -> tuple[Tensor, Tensor]:
    """The steps along the surface from a pixel to the next column and row, [views, 3, height, width].

    They are in the camera's frame and divided by the depth. Each takes the flatter side, so that it does not
    bridge an edge, and climbs at most `max_slope` pixel widths.
    """
    _, height, width = depth.shape
    rays = (cameras.inverse_lenses @ image_grid(height, width, depth.device)).view(-1, 3, height, width)
    steps = []
    for axis, dim in enumerate((2, 1)):
        flat = cameras.inverse_lenses[:, :, axis, None, None] * (2 / depth.shape[dim])
        rise = depth.log().diff(dim=dim)
        before = torch.cat([rise.narrow(dim, 0, 1), rise], dim)
        after = torch.cat([rise, rise.narrow(dim, -1, 1)], dim)
        limit = max_slope * flat[:, axis]
        slope = torch.where(before.abs() < after.abs(), before, after).clamp(-limit, limit)
        steps.append(flat + rays * slope[:, None])
    return steps[0], steps[1]


def cross(a: Float[Tensor, "n 3 *rest"], b: Float[Tensor, "n 3 *rest"]) -> Float[Tensor, "n 3 *rest"]:
    """Several times faster on a CPU than `torch.cross`, as `length` is than `norm`, over a leading axis."""
    (ax, ay, az), (bx, by, bz) = a.unbind(1), b.unbind(1)
    return torch.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], dim=1)


def length(vectors: Float[Tensor, "n 3 *rest"]) -> Float[Tensor, "n 1 *rest"]:
    return vectors.square().sum(1, keepdim=True).sqrt()
