"""A flat Gaussian that fills each pixel's footprint on the surface."""

import torch
from jaxtyping import Float
from torch import Tensor

from rosplat_ns.geometry import Cameras, cross, length, tangents


@torch.no_grad()
def footprints(
    cameras: Cameras, depth: Float[Tensor, "views height width"]
) -> tuple[Float[Tensor, "views 4 height width"], Float[Tensor, "views 2 height width"]]:
    """World quaternions whose z is the normal, and the footprints' long and short sides divided by the depth."""
    a, b = tangents(cameras, depth)
    normal = cross(a, b)
    nx, ny, nz = (normal / length(normal)).unbind(1)

    # Tilt z onto the normal by the shortest turn, then spin about it onto the footprint's long axis.
    def untilt(vectors: Tensor) -> tuple[Tensor, Tensor]:
        lift = vectors[:, 2] / (1 + nz)
        return vectors[:, 0] - nx * lift, vectors[:, 1] - ny * lift

    (ax, ay), (bx, by) = untilt(a), untilt(b)
    xx, yy, xy = ax * ax + bx * bx, ay * ay + by * by, ax * ay + bx * by
    mean, spread = (xx + yy) / 2, torch.hypot((xx - yy) / 2, xy)
    half_spin = torch.atan2(2 * xy, xx - yy) / 4
    cos, sin = half_spin.cos(), half_spin.sin()
    local = torch.stack([(1 + nz) * cos, nx * sin - ny * cos, nx * cos + ny * sin, (1 + nz) * sin], dim=1)
    quats = (_left_products(cameras.rotations.mT) @ local.flatten(2)).view_as(local)
    return quats, torch.stack([mean + spread, mean - spread], dim=1).sqrt()


def _left_products(rotations: Float[Tensor, "n 3 3"]) -> Float[Tensor, "n 4 4"]:
    """Matrices that apply these rotations to quaternions."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotations.permute(1, 2, 0)
    # Every row is a multiple of the rotation's quaternion; the longest is the accurate one.
    rows = _matrices(
        [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
        [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
        [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
        [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
    )
    longest, row = rows.norm(dim=2).max(1)
    w, x, y, z = rows[torch.arange(len(rows), device=rows.device), row].T / longest
    return _matrices([w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w])


def _matrices(*rows: list[Tensor]) -> Float[Tensor, "n 4 4"]:
    return torch.stack([entry for row in rows for entry in row], dim=1).view(-1, 4, 4)
