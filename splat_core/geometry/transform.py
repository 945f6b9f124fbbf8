"""Moving Gaussians by a similarity transform, view-dependent colour included."""

import torch
from gsplat.cuda._torch_impl import _eval_sh_bases_fast as sh_basis
from jaxtyping import Float
from torch import Tensor

from splat_core.gaussians import Gaussians

Similarity = Float[Tensor, "4 4"]
"""A rotation times a positive scale, and a shift. It maps points."""


def transform_gaussians(gaussians: Gaussians, similarity: Similarity) -> Gaussians:
    """The same scene in another frame. The centres come out in the similarity's precision."""
    linear, translation = similarity[:3, :3].to(gaussians.means.device), similarity[:3, 3].to(gaussians.means.device)
    scale = linear[0].norm()
    rotation = (linear / scale).to(gaussians.quats)
    colors = gaussians.colors
    if gaussians.sh_degree:
        colors = sh_rotation(rotation, gaussians.sh_degree) @ colors
    return Gaussians(
        means=gaussians.means.to(linear) @ linear.T + translation,
        quats=rotate_quats(gaussians.quats, rotation),
        scales=gaussians.scales * scale,
        opacities=gaussians.opacities,
        colors=colors,
    )


def is_similarity(matrix: Float[Tensor, "4 4"]) -> bool:
    turn = matrix[:3, :3] / matrix[:3, :3].det() ** (1 / 3)
    return bool(matrix.isfinite().all()) and torch.allclose(turn @ turn.T, torch.eye(3).to(turn), atol=1e-3)


def rotate_quats(
    quats: Float[Tensor, "*batch n 4"], rotation: Float[Tensor, "*batch 3 3"]
) -> Float[Tensor, "*batch n 4"]:
    """Turn orientations (w, x, y, z) further by `rotation`."""
    w, x, y, z = matrix_to_quat(rotation).unbind(-1)
    return quats @ _matrix([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]])


def sh_rotation(rotation: Float[Tensor, "*batch 3 3"], degree: int) -> Float[Tensor, "*batch bases bases"]:
    """The matrix on coefficients that shows, along `rotation @ d`, the colour that was seen along d."""
    bases = (degree + 1) ** 2
    # Each degree is closed under rotation, so a fit on enough directions is exact.
    directions = torch.randn(4 * bases, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    directions = torch.nn.functional.normalize(directions, dim=-1)
    fit = torch.linalg.pinv(sh_basis(bases, directions)).to(rotation.device)
    return (fit @ sh_basis(bases, directions.to(rotation.device) @ rotation.double())).to(rotation.dtype)


def matrix_to_quat(rotation: Float[Tensor, "*batch 3 3"]) -> Float[Tensor, "*batch 4"]:
    xx, xy, xz, yx, yy, yz, zx, zy, zz = rotation.flatten(-2).unbind(-1)
    # This is 4·q·qᵀ. Every row is a multiple of q, and the longest is the most precise.
    outer = _matrix(
        [
            [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
            [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
            [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
            [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
        ]
    )
    longest = outer.norm(dim=-1, keepdim=True).argmax(-2, keepdim=True)
    return torch.nn.functional.normalize(outer.take_along_dim(longest, -2).squeeze(-2), dim=-1)


def _matrix(rows: list[list[Tensor]]) -> Tensor:
    return torch.stack([torch.stack(row, -1) for row in rows], -2)
