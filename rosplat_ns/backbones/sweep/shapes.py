"""A flat Gaussian that fills each pixel's footprint on the surface."""

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.geometry.cameras import CameraBatch, cross, length, tangents
from splat_core.geometry.transform import rotate_quats


@torch.no_grad()
def footprints(
    cameras: CameraBatch, depth: Float[Tensor, "views height width"]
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
    quats = rotate_quats(local.flatten(2).mT, cameras.rotations.mT).mT.unflatten(2, depth.shape[1:])
    return quats, torch.stack([mean + spread, mean - spread], dim=1).sqrt()
