"""Selective upsampling: cover most of the SR weight with the fewest network pixels, context included."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from splatsure_ns.upsamplers.tiles.cells import Cells, Grid
from splatsure_ns.upsamplers.tiles.tiling import Tile, Tiling, align


def select_cells(
    grids: Sequence[Grid], weights: Sequence[Float[np.ndarray, "rows columns"]], tiling: Tiling, kept_weight: float
) -> list[Cells]:
    """The cells to upscale in each photo, given each cell's summed weight.

    Network pixels get a price, and each photo buys the rectangles whose weight pays for them. The price is the same
    in all photos, and the highest at which `kept_weight` of the total is still covered.
    """
    needed = kept_weight * sum(weight.sum() for weight in weights)
    selection = [weight > 0 for weight in weights]
    if needed == 0:
        return selection
    high = max(weight.max() / grid.cell**2 for grid, weight in zip(grids, weights, strict=True))
    low = high * 1e-4
    for _ in range(12):
        price = math.sqrt(low * high)
        trial = [grid.filled(False) for grid in grids]
        for grid, weight, cells in zip(grids, weights, trial, strict=True):
            for rectangle in _buy(grid, weight / price, tiling):
                cells[rectangle] = True
        if sum(weight[cells].sum() for weight, cells in zip(weights, trial, strict=True)) >= needed:
            low, selection = price, trial
        else:
            high = price
    return selection


def cover(grid: Grid, cells: Cells, tiling: Tiling) -> list[Tile]:
    """The cheapest tiles whose cores include all of `cells`."""
    whole = tiling.tiles(range(grid.height), range(grid.width), grid.height, grid.width)
    worth_any_cost = 2.0 * sum(tile.network_pixels for tile in whole)
    return [
        tile
        for rows, columns in _buy(grid, cells * worth_any_cost, tiling)
        for tile in tiling.tiles(
            _pixel_range(rows.start, rows.stop, grid.cell, grid.height),
            _pixel_range(columns.start, columns.stop, grid.cell, grid.width),
            grid.height,
            grid.width,
        )
    ]


def _buy(grid: Grid, gain: Float[np.ndarray, "rows columns"], tiling: Tiling) -> list[tuple[slice, slice]]:
    from splatsure_ns.upsamplers.tiles.rectangles import best_rectangles  # Numba is slow to import.

    return best_rectangles(gain, _axis_cost(grid.height, grid.cell, tiling), _axis_cost(grid.width, grid.cell, tiling))


@functools.lru_cache(maxsize=1024)
def _axis_cost(length: int, cell: int, tiling: Tiling) -> Float[np.ndarray, "edges edges"]:
    """The summed length of the windows needed between any two cell edges."""
    edges = -(-length // cell) + 1
    cost = np.zeros((edges, edges))
    for first, last in itertools.combinations(range(edges), 2):
        spans = tiling.spans(_pixel_range(first, last, cell, length), length)
        cost[first, last] = sum(align(len(span.window)) for span in spans)
    return cost


def _pixel_range(first_edge: int, last_edge: int, cell: int, length: int) -> range:
    return range(first_edge * cell, min(last_edge * cell, length))
