"""Fewer Gaussians that cover the same surfaces: those that share a cell of a grid become one."""

import torch
from gsplat.utils import normalized_quat_to_rotmat
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import normalize

from splat_core.gaussians import SH_C0, Gaussians
from splat_core.geometry.transform import matrix_to_quat

_SEARCH_STEPS = 7
_LOG_FACTORS = (-12.0, 0.0)  # The range of log₂ of the factor on all cells' sides.
_OVERSHOOT = 1.1  # Strays thin out more slowly than surfaces as cells grow.
_SPREAD = 2.5  # Times the members' variance. Neighbours with the plain variance would leave gaps between them.
_MOST_OPACITY = 0.95
_PATCH_CELLS = 4  # Contrast is measured in cells so many times fewer.
_PLAIN = 0.005  # Any less contrast is noise.
_CONTRAST_POWER = 0.7
_HASH = (73_856_093_019_349, 19_349_663_083_492_791, 83_492_791_073_856_093)


@torch.no_grad()
def merged(gaussians: Gaussians, eyes: Float[Tensor, "cameras 3"], budget: int, spare: float = 1.0) -> Gaussians:
    """At most `budget`, on the CPU. Cells are larger far from every eye, and where the colour is plain.

    `spare` times as many cells may be made. The emptiest are then dropped, which removes strays but can open gaps.
    """
    if len(gaussians) <= budget:
        return gaussians
    distances = distances_to_nearest(gaussians.means, eyes)
    widths = _areas(gaussians.scales).sqrt()
    masses = _masses(gaussians)
    even_sides = _sides(gaussians.means, distances, widths, budget // _PATCH_CELLS)
    contrasts = _contrasts(gaussians.colors[:, 0], masses, _cells(gaussians.means, even_sides))
    sides = _sides(gaussians.means, distances / (contrasts + _PLAIN) ** _CONTRAST_POWER, widths, round(spare * budget))
    cells = _cells(gaussians.means, sides)
    fullness = _sums(masses / sides.square(), cells)
    return _joined(gaussians, masses, cells)[fullness.argsort(descending=True, stable=True)[:budget].sort().values]


@torch.no_grad()
def pooled(gaussians: Gaussians, span: float, grid: Float[Tensor, "3 4"], budget: int) -> Gaussians:
    """Merged on the CPU, in cells about `span` times as wide as their members, or wider if the budget needs it.

    `grid` is a similarity, from the world to the frame in which the cells are laid out. Unlike `merged`, this drops
    nothing, so no gap opens, and it is quick enough for millions.
    """
    if not len(gaussians):
        return gaussians
    places = gaussians.means @ grid[:, :3].T + grid[:, 3]
    sides = span * grid[0, :3].norm() * _areas(gaussians.scales).sqrt()
    for _ in range(_SEARCH_STEPS):
        cells = _cells(places, _powers_of_two(sides))
        excess = (int(cells.max()) + 1) / budget
        if excess <= 1:
            break
        sides = sides * _OVERSHOOT * excess**0.5  # Cells tile surfaces, so their number falls with the square.
    return _joined(gaussians, _masses(gaussians), cells)


def distances_to_nearest(points: Float[Tensor, "n 3"], eyes: Float[Tensor, "cameras 3"]) -> Float[Tensor, " n"]:
    return torch.from_numpy(KDTree(eyes).query(points)[0]).float()


def _masses(gaussians: Gaussians) -> Float[Tensor, " n"]:
    """How much each one hides."""
    return (gaussians.opacities * _areas(gaussians.scales)).clamp_min(1e-30)


def _powers_of_two(sides: Float[Tensor, " n"]) -> Float[Tensor, " n"]:
    return sides.clamp_min(1e-12).log2().round().exp2()


def _sides(
    means: Float[Tensor, "n 3"], relative: Float[Tensor, " n"], least: Float[Tensor, " n"], most_cells: int
) -> Float[Tensor, " n"]:
    """Powers of two, in about the given proportions, and as small as the number of cells allows."""
    finest, coarsest = _LOG_FACTORS

    def sides(log_factor: float) -> Float[Tensor, " n"]:
        return _powers_of_two(torch.maximum(relative * 2**log_factor, least))

    for _ in range(_SEARCH_STEPS):
        middle = (finest + coarsest) / 2
        finest, coarsest = (middle, coarsest) if _cells(means, sides(middle)).max() >= most_cells else (finest, middle)
    return sides(coarsest)


def _contrasts(
    colors: Float[Tensor, "n 3"], masses: Float[Tensor, " n"], cells: Int[Tensor, " n"]
) -> Float[Tensor, " n"]:
    """The standard deviation of colour in each Gaussian's cell."""
    shares = (masses / _sums(masses, cells)[cells])[:, None]
    deviations = SH_C0 * (colors - _sums(shares * colors, cells)[cells])
    return _sums(shares * deviations.square(), cells).mean(1).sqrt()[cells]


def _areas(scales: Float[Tensor, "n 3"]) -> Float[Tensor, " n"]:
    """Of the two longest axes."""
    return (scales * scales.roll(1, dims=1)).amax(1)


def _cells(means: Float[Tensor, "n 3"], sides: Float[Tensor, " n"]) -> Int[Tensor, " n"]:
    """Numbered from 0, with no gap."""
    places = (means / sides[:, None]).floor().long()
    keys = (places * torch.tensor(_HASH)).sum(1) + sides.log2().long()
    return keys.unique(return_inverse=True)[1]


def _sums(values: Float[Tensor, "n *shape"], cells: Int[Tensor, " n"]) -> Float[Tensor, "cells *shape"]:
    return values.new_zeros(int(cells.max()) + 1, *values.shape[1:]).index_add_(0, cells, values)


def _joined(gaussians: Gaussians, masses: Float[Tensor, " n"], cells: Int[Tensor, " n"]) -> Gaussians:
    """Each cell's mean, covariance and colour, weighted by how much its members hide."""
    totals = _sums(masses, cells)
    shares = masses / totals[cells]
    means = _sums(shares[:, None] * gaussians.means, cells)
    offsets = gaussians.means - means[cells]
    axes = normalized_quat_to_rotmat(normalize(gaussians.quats, dim=1)) * gaussians.scales[:, None]
    covariances = axes @ axes.mT + _SPREAD * offsets[:, :, None] * offsets[:, None]
    variances, rotations = torch.linalg.eigh(_sums(shares[:, None, None] * covariances, cells).double())
    scales = variances.clamp_min(1e-4 * variances[:, 2:]).sqrt().float()
    quats = matrix_to_quat(rotations * rotations.det()[:, None, None]).float()
    opacities = (totals / _areas(scales).clamp_min(1e-30)).clamp(max=_MOST_OPACITY)
    return Gaussians(means, quats, scales, opacities, _sums(shares[:, None, None] * gaussians.colors, cells))
