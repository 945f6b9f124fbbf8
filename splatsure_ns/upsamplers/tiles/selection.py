"""Selective upsampling: cover most of the SR weight with few network pixels, context included."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.ndimage import find_objects
from torch import Tensor

from splatsure_ns.upsamplers.tiles.tiling import Tile, Tiling, align

Cells: TypeAlias = Bool[np.ndarray, "rows columns"]
Weights: TypeAlias = Float[np.ndarray, "rows columns"]
Box: TypeAlias = tuple[slice, slice]
"""Rows and columns of cells."""

EVERYTHING: Sequence[Box] = [(slice(None), slice(None))]
_MOST_CELLS_PER_SIDE = 24  # Every box of cells is tried.


@dataclass(frozen=True)
class Grid:
    """The cells in which parts of a photo are selected, and remembered by the cache."""

    height: int
    width: int

    @property
    def cell(self) -> int:
        """A cell's side in photo pixels. The last row and column may be cut short."""
        return align(-(-max(self.height, self.width) // _MOST_CELLS_PER_SIDE))

    def cells(self, boxes: Sequence[Box] = ()) -> Cells:
        inside = np.zeros((-(-self.height // self.cell), -(-self.width // self.cell)), bool)
        for box in boxes:
            inside[box] = True
        return inside

    def sums(self, values: Float[Tensor, "height width"]) -> Weights:
        rows = np.add.reduceat(values.detach().cpu().double().numpy(), range(0, self.height, self.cell), axis=0)
        return np.add.reduceat(rows, range(0, self.width, self.cell), axis=1)

    def pixel_mask(self, cells: Cells, scale: int) -> Bool[Tensor, "scaled_height scaled_width"]:
        side = self.cell * scale
        mask = cells.repeat(side, axis=1)[:, : self.width * scale].repeat(side, axis=0)[: self.height * scale]
        return torch.from_numpy(mask)

    def tiles(self, boxes: Sequence[Box], tiling: Tiling, held: Cells | None = None) -> list[Tile]:
        """Those that paint the boxes, each first trimmed to the cells that are not yet `held`."""
        missing = self.cells(EVERYTHING) if held is None else ~held
        return [
            tile
            for box in boxes
            for rows, columns in _bounds(self.cells([box]) & missing)
            for tile in tiling.tiles(
                _pixels(rows, self.cell, self.height), _pixels(columns, self.cell, self.width), self.height, self.width
            )
        ]


def select_boxes(
    grids: Sequence[Grid], weights: Sequence[Weights], tiling: Tiling, kept_weight: float
) -> list[Sequence[Box]]:
    """The parts to upscale in each photo, given each cell's summed weight.

    Network pixels get a price, and each photo buys the boxes whose weight pays for them. The price is the same in all
    photos, and the highest at which `kept_weight` of the total is still covered.
    """
    needed = kept_weight * sum(weight.sum() for weight in weights)
    selection: list[Sequence[Box]] = [_bounds(weight > 0) for weight in weights]
    if needed == 0:
        return selection
    high = max(weight.max() / grid.cell**2 for grid, weight in zip(grids, weights, strict=True))
    low = high * 1e-4
    for _ in range(12):
        price = math.sqrt(low * high)
        trial = [list(_buy(grid, weight / price, tiling)) for grid, weight in zip(grids, weights, strict=True)]
        if covered_weight(weights, trial) >= needed:
            low, selection = price, list(trial)
        else:
            high = price
    return selection


def covered_weight(weights: Sequence[Weights], selection: Sequence[Sequence[Box]]) -> float:
    return sum(weight[box].sum() for weight, boxes in zip(weights, selection, strict=True) for box in boxes)


def _buy(grid: Grid, gain: Weights, tiling: Tiling) -> Iterator[Box]:
    """The most profitable box, then the next that does not overlap it, until none pays."""
    rows, columns = (_stretches(length, grid.cell, tiling) for length in (grid.height, grid.width))
    profit = rows.members @ gain @ columns.members.T - np.outer(rows.costs, columns.costs)
    while profit.max() > 0:
        row, column = np.unravel_index(profit.argmax(), profit.shape)
        yield rows.slices[row], columns.slices[column]
        profit[np.outer(rows.members @ rows.members[row] > 0, columns.members @ columns.members[column] > 0)] = 0


class _Stretches(NamedTuple):
    """Every run of cells along one axis."""

    slices: list[slice]
    members: Float[np.ndarray, "stretches cells"]
    costs: Float[np.ndarray, " stretches"]
    """The summed length of the windows that each needs."""


@functools.lru_cache(maxsize=1024)
def _stretches(length: int, cell: int, tiling: Tiling) -> _Stretches:
    count = -(-length // cell)
    slices = [slice(*edges) for edges in itertools.combinations(range(count + 1), 2)]
    members = np.array([np.eye(count)[each].sum(0) for each in slices])
    spans = [tiling.spans(_pixels(each, cell, length), length) for each in slices]
    return _Stretches(slices, members, np.array([sum(align(len(span.window)) for span in each) for each in spans]))


def _bounds(cells: Cells) -> list[Box]:
    """The one box around them, or none."""
    return find_objects(cells.astype(int))


def _pixels(cells: slice, cell: int, length: int) -> range:
    return range(cells.start * cell, min(cells.stop * cell, length))
