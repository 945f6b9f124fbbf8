import functools

import numpy as np
import pytest

from splatsure_ns.upsamplers.tiles.cells import Grid
from splatsure_ns.upsamplers.tiles.rectangles import best_rectangles
from splatsure_ns.upsamplers.tiles.selection import cover, select_cells
from splatsure_ns.upsamplers.tiles.tiling import Tiling

TILING = Tiling(largest=256, context=8)


@pytest.mark.parametrize("seed", range(10))
def test_rectangles_earn_as_much_as_a_plain_recursive_search(seed):
    rng = np.random.default_rng(seed)
    gain = rng.random((5, 6)) ** 6 * 40
    row_cost, column_cost = (np.arange(n)[None] - np.arange(n)[:, None] + rng.random((n, n)) for n in (6, 7))

    def profit(top, bottom, left, right):
        return gain[top:bottom, left:right].sum() - row_cost[top, bottom] * column_cost[left, right]

    @functools.cache
    def best(top, bottom, left, right):
        stacked = [best(top, cut, left, right) + best(cut, bottom, left, right) for cut in range(top + 1, bottom)]
        beside = [best(top, bottom, left, cut) + best(top, bottom, cut, right) for cut in range(left + 1, right)]
        return max(0, profit(top, bottom, left, right), *stacked, *beside)

    found = best_rectangles(gain, row_cost, column_cost)
    assert sum(profit(r.start, r.stop, c.start, c.stop) for r, c in found) == pytest.approx(best(0, 5, 0, 6))


@pytest.mark.parametrize("seed", range(40))
def test_tiles_cover_the_cells_once_with_context_and_within_their_size_limits(seed):
    rng = np.random.default_rng(seed)
    grid = Grid(*rng.integers(1, 500, 2).tolist())
    context = 8 * int(rng.integers(3))
    largest = 2 * context + int(rng.integers(8, 150))
    tiling = Tiling(largest, context, smallest=int(rng.choice([0, largest // 2, largest])))
    cells = rng.random(grid.filled(True).shape) < rng.random() ** 3

    tiles = cover(grid, cells, tiling)

    painted = np.zeros((grid.height, grid.width), int)
    for tile in tiles:
        painted[np.ix_(tile.rows.core, tile.columns.core)] += 1
        for (core, window), length in zip(tile, (grid.height, grid.width), strict=True):
            assert 0 <= window.start <= max(core.start - context, 0)
            assert length >= window.stop >= min(core.stop + context, length)
            assert min(tiling.smallest, length) <= len(window) <= largest
            assert tiling.smallest or window.start % 8 == 0
    assert painted.max() <= 1
    assert painted[grid.pixel_mask(cells, 1)].all()
    whole = tiling.tiles(range(grid.height), range(grid.width), grid.height, grid.width)
    assert sum(tile.network_pixels for tile in tiles) <= sum(tile.network_pixels for tile in whole)


@pytest.mark.parametrize("kept_weight", [0.5, 0.95, 1.0])
def test_the_promised_share_of_weight_is_kept(kept_weight):
    rng = np.random.default_rng(0)
    grids = [Grid(90, 160), Grid(61, 35), Grid(90, 160)]
    weights = [rng.random(grid.filled(True).shape) ** 20 * rng.random() for grid in grids]
    chosen = select_cells(grids, weights, TILING, kept_weight)
    kept = sum(weight[cells].sum() for weight, cells in zip(weights, chosen, strict=True))
    assert kept_weight - 1e-9 <= kept / sum(weight.sum() for weight in weights) <= kept_weight + 0.25


def test_two_far_blobs_get_two_rectangles_and_a_faint_view_gets_none():
    grid = Grid(120, 160)
    blobs, faint = np.zeros((15, 20)), np.full((15, 20), 0.05)
    blobs[2:5, 3:6] = blobs[10:13, 14:18] = 64
    chosen = select_cells([grid, grid], [blobs, faint], TILING, 0.95)
    assert (chosen[0] == (blobs > 0)).all()
    assert len(cover(grid, chosen[0], TILING)) == 2
    assert not chosen[1].any()


def test_even_weight_selects_everything_and_no_weight_nothing():
    grid = Grid(40, 64)
    assert select_cells([grid], [np.full((5, 8), 64.0)], TILING, 0.95)[0].all()
    assert not select_cells([grid], [np.zeros((5, 8))], TILING, 0.95)[0].any()
