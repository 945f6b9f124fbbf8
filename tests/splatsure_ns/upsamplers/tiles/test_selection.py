import itertools

import numpy as np
import pytest
import torch

from splatsure_ns.upsamplers.tiles.selection import EVERYTHING, Grid, _buy, select_boxes
from splatsure_ns.upsamplers.tiles.tiling import Tiling

TILING = Tiling(largest=256, context=8)


def cost(grid, boxes, tiling=TILING):
    return sum(tile.network_pixels for tile in grid.tiles(boxes, tiling))


@pytest.mark.parametrize("seed", range(10))
def test_each_box_bought_is_the_best_that_a_plain_search_finds_among_those_left(seed):
    grid, gain = Grid(40, 45), np.random.default_rng(seed).random((5, 6)) ** 20 * 3000
    rows, columns = ([slice(*ends) for ends in itertools.combinations(range(n + 1), 2)] for n in gain.shape)
    left = list(itertools.product(rows, columns))

    def profit(box):
        return gain[box].sum() - cost(grid, [box])

    for box in _buy(grid, gain, TILING):
        assert box in left and 0 < profit(box) == pytest.approx(max(map(profit, left)))
        left = [other for other in left if not grid.cells([box])[other].any()]
    assert max(map(profit, left), default=0) <= 0


@pytest.mark.parametrize("seed", range(40))
def test_tiles_cover_the_cells_once_with_context_and_within_their_size_limits(seed):
    rng = np.random.default_rng(seed)
    grid = Grid(*rng.integers(1, 500, 2).tolist())
    context = 8 * int(rng.integers(3))
    largest = 2 * context + int(rng.integers(8, 150))
    tiling = Tiling(largest, context, smallest=int(rng.choice([0, largest // 2, largest])))
    weight, held = rng.random(grid.cells().shape) ** 200, rng.random(grid.cells().shape) < seed % 2 * 0.9
    (boxes,) = select_boxes([grid], [weight], tiling, 0.9)

    tiles, cells = grid.tiles(boxes, tiling, held), grid.cells(boxes) & ~held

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
    weights = [rng.random(grid.cells().shape) ** 20 * rng.random() for grid in grids]
    chosen = map(Grid.cells, grids, select_boxes(grids, weights, TILING, kept_weight))
    kept = sum(weight[cells].sum() for weight, cells in zip(weights, chosen, strict=True))
    assert kept_weight - 1e-9 <= kept / sum(weight.sum() for weight in weights) <= kept_weight + 0.25


def test_two_far_blobs_get_two_rectangles_and_a_faint_view_gets_none():
    grid = Grid(120, 160)
    blobs, faint = np.zeros((15, 20)), np.full((15, 20), 0.05)
    blobs[2:5, 3:6] = blobs[10:13, 14:18] = 64
    chosen = select_boxes([grid, grid], [blobs, faint], TILING, 0.95)
    assert (grid.cells(chosen[0]) == (blobs > 0)).all()
    assert len(grid.tiles(chosen[0], TILING)) == 2
    assert not chosen[1]


@pytest.mark.parametrize("size", [(40, 64), (300, 520), (768, 1024)])
def test_even_weight_loses_no_more_than_was_allowed_and_no_weight_selects_nothing(size):
    grid = Grid(*size)
    weight = grid.sums(torch.ones(size))
    most, whole = (select_boxes([grid], [weight], TILING, kept)[0] for kept in (0.95, 1.0))
    assert grid.cells(whole).all() and cost(grid, whole) <= cost(grid, EVERYTHING)
    assert grid.pixel_mask(grid.cells(most), 1).float().mean() >= 0.95
    assert not select_boxes([grid], [0 * weight], TILING, 0.95)[0]
