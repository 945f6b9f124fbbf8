"""Sparse points: reading and writing them, and making Gaussians of them."""

from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, UInt8
from numpy.lib.recfunctions import unstructured_to_structured
from plyfile import PlyData, PlyElement
from scipy.spatial import KDTree
from torch import Tensor

from splat_core.errors import UserError
from splat_core.files.atomic import atomic_write
from splat_core.files.ply_files import FAULTS, read_vertices
from splat_core.gaussians import Gaussians, rgb_to_sh

Points = tuple[Float[Tensor, "n 3"], UInt8[Tensor, "n 3"]]
"""Positions and colours."""
FilePoints = tuple[Float[np.ndarray, "n 3"], UInt8[np.ndarray, "n 3"]]
"""The same in a file's coordinates, which need double precision."""
_NEIGHBOURS = 3
_CHANNELS = ("red", "green", "blue")


def read_points(path: Path) -> FilePoints:
    try:
        vertices = read_vertices(path)[0]
        positions = np.stack([vertices[axis] for axis in "xyz"], axis=1).astype(float)
    except FAULTS as error:
        raise UserError(
            f'The sparse points in {path} cannot be read ({error}). Mend the file, or remove "ply_file_path" to '
            "start without points."
        ) from error
    for names in (_CHANNELS, [f"diffuse_{channel}" for channel in _CHANNELS], "rgb"):
        if set(names) <= set(vertices.dtype.names):
            return positions, _colors_as_bytes(np.stack([vertices[name] for name in names], axis=1))
    return positions, np.full(positions.shape, 128, np.uint8)


def _colors_as_bytes(colors: np.ndarray) -> UInt8[np.ndarray, "n 3"]:
    """A PLY file does not say what white is, and wide types often hold 8-bit values."""
    colors, is_float = np.nan_to_num(colors), colors.dtype.kind == "f"
    brightest = colors.max(initial=0)
    white = 1 if is_float and brightest < 2 else 255 if brightest < 512 else 65535
    return (colors * (255 / white)).round().clip(0, 255).astype(np.uint8)


def write_points(path: Path, points: Points | FilePoints) -> None:
    fields = [(axis, "f4") for axis in "xyz"] + [(channel, "u1") for channel in _CHANNELS]
    vertices = unstructured_to_structured(np.hstack(points), np.dtype(fields))
    with atomic_write(path) as file:
        PlyData([PlyElement.describe(vertices, "vertex")]).write(file)


def usable_points(points: Points) -> Points | None:
    """The first of each distinct, finite position; None if too few remain to size Gaussians by."""
    positions, colors = points
    if len(positions) <= _NEIGHBOURS:
        return None
    first = torch.from_numpy(np.sort(np.unique(positions.numpy(), axis=0, return_index=True)[1]))
    first = first[positions[first].isfinite().all(1)]
    return (positions[first], colors[first]) if len(first) > _NEIGHBOURS else None


def seed_gaussians(points: Points, sh_degree: int) -> Gaussians:
    """Faint spheres, each as wide as the mean distance to its nearest neighbours."""
    positions, colors = points
    distances, _ = KDTree(positions.numpy()).query(positions.numpy(), k=_NEIGHBOURS + 1)
    sizes = torch.from_numpy(distances[:, 1:].mean(1)).float().clamp_min(1e-7)
    harmonics = torch.zeros(len(positions), (sh_degree + 1) ** 2, 3)
    harmonics[:, 0] = rgb_to_sh(colors / 255)
    quats = torch.nn.functional.normalize(torch.randn(len(positions), 4), dim=1)
    return Gaussians(positions.clone(), quats, sizes[:, None].repeat(1, 3), torch.full_like(sizes, 0.1), harmonics)
