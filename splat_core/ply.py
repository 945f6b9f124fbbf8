"""The PLY layout that Gaussian splat viewers read."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
from plyfile import PlyData, PlyElement
from torch import Tensor

from splat_core.errors import UserError
from splat_core.files.atomic import atomic_write
from splat_core.files.ply_files import FAULTS, read_vertices
from splat_core.gaussians import Gaussians, rgb_to_sh
from splat_core.render.records import MAX_SH_DEGREE

_VISIBLE_SHIFT = 0.01  # Of a Gaussian's size.
_FLAT_THICKNESS = 1e-3  # Of a 2D Gaussian's width.
_SAYS_FLAT = re.compile(r"\s*SplatRenderMode:\s*2dgs\s*", re.IGNORECASE)  # Then a third scale was never trained.
_HIGHER_COUNTS = [3 * ((degree + 1) ** 2 - 1) for degree in range(MAX_SH_DEGREE + 1)]
_UNREADABLE_KINDS = {
    "packed_position": "is a compressed PLY file. Save it again without compression",
    "filter_3D": "keeps Mip-Splatting's 3D filter apart. Bake it in with that project's create_fused_ply.py",
}


def _names(higher_coefficients: int) -> list[list[str]]:
    groups = {"f_dc": 3, "f_rest": higher_coefficients, "scale": 3, "rot": 4}
    dc, rest, scale, rotation = ([f"{group}_{i}" for i in range(count)] for group, count in groups.items())
    return [["x", "y", "z"], ["nx", "ny", "nz"], dc, rest, ["opacity"], scale, rotation]


def write_ply(path: Path, gaussians: Gaussians, comments: Sequence[str] = ()) -> None:
    """Centres in double precision stay so if single would move them visibly, as on a map's grid.

    The comments follow the vertex count, which INRIA's viewer takes from the third line whatever that holds.
    """
    g, means = gaussians.map(lambda field: field.detach().float().cpu()), gaussians.means.detach().cpu()
    colors = rgb_to_sh(g.colors)[:, None] if g.sh_degree is None else g.colors
    rest = colors[:, 1:].mT.flatten(1)  # Stored channel by channel.
    logits, log_scales = g.opacities.logit(eps=1e-6)[:, None], g.scales.clamp_min(1e-20).log()
    table = torch.cat([g.means, torch.zeros_like(g.means), colors[:, 0], rest, logits, log_scales, g.quats], dim=1)
    names = [name for group in _names(rest.shape[1]) for name in group]
    kept = torch.from_numpy(np.isfinite(table.numpy()).all(1))
    vertices = unstructured_to_structured(table[kept].numpy(), names=names)
    if ((means - g.means).norm(dim=1) / g.scales.amax(1))[kept].nanmedian() > _VISIBLE_SHIFT:
        vertices = vertices.astype([(name, "f8" if name in ("x", "y", "z") else "f4") for name in names])
        vertices["x"], vertices["y"], vertices["z"] = means[kept].T
    with atomic_write(path) as file:
        PlyData([PlyElement.describe(vertices, "vertex", comments=list(comments))]).write(file)


def read_ply(path: Path) -> Gaussians:
    """Any tool's, in any order of properties. Gaussians with a value that is not finite are left out."""
    return read_ply_with_comments(path)[0]


def read_ply_with_comments(path: Path) -> tuple[Gaussians, list[str]]:
    vertices, comments = _read_splat_vertices(path)

    def columns(names: Sequence[str]) -> Float[Tensor, "n names"]:
        if missing := [name for name in names if name not in vertices.dtype.names]:
            raise UserError(f"{path} is not a 3D Gaussian splat: its vertices have no {missing[0]}.")
        if not names:
            return torch.empty(len(vertices), 0)
        return torch.from_numpy(np.array(structured_to_unstructured(vertices[list(names)]), np.float32))

    higher = sum(name.startswith("f_rest_") for name in vertices.dtype.names)
    if higher not in _HIGHER_COUNTS:
        raise UserError(f"{path} has {higher} f_rest values, which is no harmonic degree from 0 to {MAX_SH_DEGREE}.")
    position, _, dc, rest, opacity, scale, rotation = _names(higher)
    is_flat = scale[2] not in vertices.dtype.names or any(map(_SAYS_FLAT.fullmatch, comments))
    scales = columns(scale[:2] if is_flat else scale).exp()
    if is_flat:
        scales = torch.cat([scales, _FLAT_THICKNESS * scales.amin(1, keepdim=True)], dim=1)
    quats, opacities = columns(rotation), columns(opacity)[:, 0].sigmoid()
    is_rgb = dc[0] not in vertices.dtype.names and "red" in vertices.dtype.names  # ns-export's --ply-color-mode rgb.
    base = rgb_to_sh(columns(["red", "green", "blue"]) / 255) if is_rgb else columns(dc)
    colors = torch.cat([base[:, None], columns(rest).unflatten(1, (3, higher // 3)).mT], dim=1)
    means = columns(position)
    if vertices.dtype["x"].itemsize == 8:
        means = torch.from_numpy(np.stack([vertices[axis] for axis in position], axis=1).astype(float))
    return whole(Gaussians(means, quats, scales, opacities, colors)), comments


def whole(gaussians: Gaussians) -> Gaussians:
    """Those with only finite values. They must be on the CPU."""
    fields = (np.isfinite(field.numpy()).all(tuple(range(1, field.ndim))) for field in vars(gaussians).values())
    is_whole = np.logical_and.reduce(list(fields))
    return gaussians if is_whole.all() else gaussians[torch.from_numpy(is_whole)]


def _read_splat_vertices(path: Path) -> tuple[np.ndarray, list[str]]:
    try:
        vertices, comments = read_vertices(path)
    except FAULTS as error:
        raise UserError(f"{path} cannot be read as a PLY file: {error}") from error
    for mark, fault in _UNREADABLE_KINDS.items():
        if mark in vertices.dtype.names:
            raise UserError(f"{path} {fault}.")
    if not len(vertices):
        raise UserError(f"{path} holds no Gaussians.")
    return vertices, comments
