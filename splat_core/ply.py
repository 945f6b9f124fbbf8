"""The PLY layout that Gaussian splat viewers read."""

from pathlib import Path

import numpy as np
import torch
from numpy.lib.recfunctions import unstructured_to_structured
from plyfile import PlyData, PlyElement

from splat_core.files.atomic import atomic_write
from splat_core.gaussians import Gaussians, rgb_to_sh

_VISIBLE_SHIFT = 0.01  # Of a Gaussian's size.


def _names(higher_coefficients: int) -> list[list[str]]:
    groups = {"f_dc": 3, "f_rest": higher_coefficients, "scale": 3, "rot": 4}
    dc, rest, scale, rotation = ([f"{group}_{i}" for i in range(count)] for group, count in groups.items())
    return [["x", "y", "z"], ["nx", "ny", "nz"], dc, rest, ["opacity"], scale, rotation]


def write_ply(path: Path, gaussians: Gaussians) -> None:
    """Centres in double precision stay so if single would move them visibly, as on a map's grid."""
    g, means = gaussians.map(lambda field: field.detach().float().cpu()), gaussians.means.detach().cpu()
    colors = rgb_to_sh(g.colors)[:, None] if g.sh_degree is None else g.colors
    rest = colors[:, 1:].mT.flatten(1)  # Stored channel by channel.
    logits, log_scales = g.opacities.logit(eps=1e-6)[:, None], g.scales.clamp_min(1e-20).log()
    table = torch.cat([g.means, torch.zeros_like(g.means), colors[:, 0], rest, logits, log_scales, g.quats], dim=1)
    names = [name for group in _names(rest.shape[1]) for name in group]
    kept = table.isfinite().all(1)
    vertices = unstructured_to_structured(table[kept].numpy(), names=names)
    if ((means - g.means).norm(dim=1) / g.scales.amax(1))[kept].nanmedian() > _VISIBLE_SHIFT:
        vertices = vertices.astype([(name, "f8" if name in ("x", "y", "z") else "f4") for name in names])
        vertices["x"], vertices["y"], vertices["z"] = means[kept].T
    with atomic_write(path) as file:
        PlyData([PlyElement.describe(vertices, "vertex")]).write(file)


def read_ply(path: Path) -> Gaussians:
    vertices = PlyData.read(path)["vertex"].data
    _, _, dc, rest, logits, log_scales, quats = (
        torch.from_numpy(np.array([vertices[name] for name in group], np.float32).reshape(len(group), len(vertices)).T)
        for group in _names(sum(name.startswith("f_rest_") for name in vertices.dtype.names))
    )
    colors = torch.cat([dc[:, None], rest.unflatten(1, (3, rest.shape[1] // 3)).mT], dim=1)
    means = torch.from_numpy(np.stack([vertices[axis] for axis in "xyz"], axis=1))
    return Gaussians(means, quats, log_scales.exp(), logits[:, 0].sigmoid(), colors)
