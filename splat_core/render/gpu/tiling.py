"""Listing, for each tile, the splats that reach it: one sort of the splats by depth, then a stable one by tile."""

from typing import NamedTuple

import torch
import triton.language as tl
from jaxtyping import Int
from torch import Tensor
from torch.nn.functional import pad

from splat_core.kernels.gpu import Block, Pointer, kernel, programs_for
from splat_core.render.capacity import SORTED_AT_ONCE, Capacity
from splat_core.render.gpu.rows import rows_of, three
from splat_core.render.layout import BOTTOM, COLUMNS, CONIC_XX, DEPTH, LEFT, LOG_OPACITY, RIGHT, TOP, X, Y
from splat_core.render.passes import Splats
from splat_core.render.records import LOG_MIN_ALPHA

TILE = 8
_SPLATS, _ENTRIES = 128, 512  # For each program.
_MOST_ENTRIES = 2**30  # With the splats themselves after them, their places still fit 32 bits.
_MOST_TAIL_VISITS = 2**26  # By all tiles together. Many more, and a display's watchdog might end the program.
_MOST_SHORT_KEY = 2**15 - 1
_BEHIND_ALL = 3e38
_ROUNDING = 1e-3  # In log alpha: a tile is dropped only if compositing, which rounds otherwise, would draw nothing.


class Tiling(NamedTuple):
    """Tile t, counted row by row, draws `entries[starts[t]:starts[t + 1]]` and then `entries[tail[0]:tail[1]]`."""

    entries: Int[Tensor, " _"]
    starts: Int[Tensor, " tiles+1"]
    tail: Int[Tensor, "3"]
    """The farthest splats, if the lists had no room for them. Its last number is how many more it had to leave out."""


def _tiles_under(row: Pointer, width: int, height: int) -> tuple[Block, Block, Block, Block]:
    """The first tile of a splat's box, and how many it spans each way: none if the box is empty or broken."""
    left, top, right, bottom = tl.load(row + LEFT), tl.load(row + TOP), tl.load(row + RIGHT), tl.load(row + BOTTOM)
    drawn = (left <= right) & (top <= bottom) & (right >= 0) & (bottom >= 0) & (left < width) & (top < height)
    first_x = tl.where(drawn, tl.maximum(left, 0.0), 0.0).to(tl.int32) // TILE
    first_y = tl.where(drawn, tl.maximum(top, 0.0), 0.0).to(tl.int32) // TILE
    last_x = tl.where(drawn, tl.minimum(right, width - 1.0), 0.0).to(tl.int32) // TILE
    last_y = tl.where(drawn, tl.minimum(bottom, height - 1.0), 0.0).to(tl.int32) // TILE
    return first_x, first_y, last_x - first_x + 1, tl.where(drawn, last_y - first_y + 1, 0)


@kernel()
def _count(splats: Pointer, count: int, width: int, height: int, counts: Pointer, depths: Pointer) -> None:
    i, real = rows_of(count, _SPLATS)
    _x, _y, across, down = _tiles_under(splats + i * COLUMNS, width, height)
    tl.store(counts + i, across * down, real)
    tl.store(depths + i, tl.where(down > 0, tl.load(splats + i * COLUMNS + DEPTH), _BEHIND_ALL), real)


def _rank_of(ends: Pointer, count: int, entry: Block) -> Block:
    """By bisection, the place in depth order of the splat that has this entry."""
    low, span = tl.zeros(entry.shape, tl.int32), count
    while span > 1:
        half = span // 2
        low = tl.where(tl.load(ends + low + half - 1) <= entry, low + half, low)
        span -= half
    return low


def _misses(row: Pointer, tile_x: Block, tile_y: Block) -> Block:
    """Whether a splat without tilt is too faint at every pixel of the tile."""
    a, b, c = three(row + CONIC_XX)
    left, top = tile_x * TILE + 0.5 - tl.load(row + X), tile_y * TILE + 0.5 - tl.load(row + Y)
    right, bottom = left + (TILE - 1), top + (TILE - 1)
    # The least lies on the tile's nearest column or its nearest row.
    x, y = tl.minimum(tl.maximum(left, 0.0), right), tl.minimum(tl.maximum(top, 0.0), bottom)
    best_y, best_x = tl.minimum(tl.maximum(top, -b * x / c), bottom), tl.minimum(tl.maximum(left, -b * y / a), right)
    on_column = a * x * x + 2 * b * x * best_y + c * best_y * best_y
    on_row = a * best_x * best_x + 2 * b * best_x * y + c * y * y
    return tl.load(row + LOG_OPACITY) - 0.5 * tl.minimum(on_column, on_row) < LOG_MIN_ALPHA - _ROUNDING


@kernel()
def _emit(
    splats: Pointer, order: Pointer, ends: Pointer, count: int, width: int, height: int, tilted: int,
    capacity: int, longest_tail: int, keys: Pointer, owners: Pointer, tail: Pointer,
) -> None:  # fmt: skip
    """A thread for each entry, so that a large splat costs no more than many small ones.

    The key is the tile, or one past the last for an entry that is missed or unused. A splat is listed whole or not.
    """
    entry, total = tl.program_id(0) * _ENTRIES + tl.arange(0, _ENTRIES), tl.load(ends + count - 1)
    columns = (width + (TILE - 1)) // TILE
    owner = tl.zeros([_ENTRIES], tl.int32)
    key = owner + columns * ((height + (TILE - 1)) // TILE)
    if tl.program_id(0) * _ENTRIES < total:
        wanted = tl.minimum(entry.to(tl.int64), total - 1)
        rank = _rank_of(ends, count, wanted)
        splat, end = tl.load(order + rank), tl.load(ends + rank)
        row = splats + splat * COLUMNS
        first_x, first_y, across, down = _tiles_under(row, width, height)
        nth = (wanted - end).to(tl.int32) + across * down
        tile_x, tile_y = first_x + nth % across, first_y + nth // across
        listed = tl.where((entry < total) & (end <= capacity), tile_y * columns + tile_x, key)
        key, owner = tl.where(_misses(row, tile_x, tile_y) & (tilted == 0), key, listed), splat.to(tl.int32)
    tl.store(keys + entry, key, entry < capacity)
    tl.store(owners + entry, owner, entry < capacity)
    if tl.program_id(0) == 0:
        side = tl.arange(0, 2)
        bounds = _rank_of(ends, count, tl.where(side == 0, tl.cast(capacity, tl.int64), total - 1)) + side
        bounds = tl.where(total > capacity, bounds, 0)
        first, last = tl.min(bounds), tl.max(bounds)
        kept = tl.minimum(last - first, longest_tail)
        tl.store(tail + side, capacity + first + side * kept)
        tl.store(tail + 2, last - first - kept)


def list_by_tile(splats: Splats, width: int, height: int, tilted: bool, capacity: Capacity | None) -> Tiling:
    """Without a capacity, it waits for the device to say how long the lists are."""
    count, tiles = len(splats), programs_for(width, TILE) * programs_for(height, TILE)
    counts, depths = splats.new_empty(count, dtype=torch.int32), splats.new_empty(count)
    _count(programs_for(count, _SPLATS), splats, count, width, height, counts, depths)
    order = depths.argsort(stable=True)
    ends = counts.index_select(0, order).cumsum(0)  # In 64 bits: a few thousand splats that fill 8K overflow 32.
    room = min(max(capacity.entries((width, height), ends[-1]) if capacity else int(ends[-1]), 1), _MOST_ENTRIES)
    keys = counts.new_empty(room, dtype=torch.int16 if tiles < _MOST_SHORT_KEY else torch.int32)
    owners, tail = counts.new_empty(room), counts.new_empty(3)
    limits = room, max(_MOST_TAIL_VISITS // tiles, 1)
    _emit(programs_for(room, _ENTRIES), splats, order, ends, count, width, height, tilted, *limits, keys, owners, tail)
    entries = counts.new_empty(room + count)
    entries[room:] = order
    return Tiling(entries, _sort_by_tile(keys, owners, tiles, entries[:room]), tail)


def _sort_by_tile(
    keys: Int[Tensor, " room"], owners: Int[Tensor, " room"], tiles: int, entries: Int[Tensor, " room"]
) -> Int[Tensor, " tiles+1"]:
    """Stably, into `entries`. Gives each key's first place. Many are sorted in parts, which are then interleaved."""
    every_key = torch.arange(tiles + 1, dtype=keys.dtype, device=keys.device)
    if len(keys) <= SORTED_AT_ONCE:
        keys, moved = keys.sort(stable=True)
        torch.index_select(owners, 0, moved, out=entries)
        return torch.searchsorted(keys, every_key, out_int32=True)

    parts = list(zip(keys.split(SORTED_AT_ONCE), owners.split(SORTED_AT_ONCE), strict=True))
    for part_keys, part_owners in parts:
        _sort_in_place(part_keys, part_owners)
    firsts = torch.stack([torch.searchsorted(part_keys, every_key) for part_keys, _ in parts])
    # An entry moves back past the earlier parts' keys up to its own, and past the later parts' lower keys.
    nexts = pad(firsts[:, 1:], (0, 1), value=SORTED_AT_ONCE)
    shifts = (nexts.cumsum(0) - nexts) + (firsts.sum(0) - firsts.cumsum(0))
    for (part_keys, part_owners), shift in zip(parts, shifts, strict=True):
        places = shift.index_select(0, part_keys.int()).add_(torch.arange(len(part_keys), device=keys.device))
        entries.scatter_(0, places, part_owners)
    return firsts.sum(0, dtype=torch.int32)


def _sort_in_place(keys: Int[Tensor, " n"], owners: Int[Tensor, " n"]) -> None:
    ordered, moved = keys.sort(stable=True)
    keys.copy_(ordered)
    owners.copy_(owners.index_select(0, moved))
