"""Listing, for each tile, the splats that reach it, nearest first."""

import numpy as np

from splat_core.kernels.launch import inlined, kernel, subroutine
from splat_core.render import layout as col

Array = np.ndarray
BLOCK = 4
"""A square of 4x4 pixels fills the lanes of one vector."""
TILE = 32
"""A tile's 64 blocks fit the bits of one integer, and its state fits the first-level cache."""
_DIGIT_BITS = 11


@inlined
def tiles_across(pixels: int) -> int:
    return (pixels + TILE - 1) // TILE


@inlined
def _digit(key: int, place: int) -> int:
    return (key >> (32 + place * _DIGIT_BITS)) & ((1 << _DIGIT_BITS) - 1)


@subroutine
def _sort_by_high_half(keys: Array) -> Array:
    """A stable radix sort, several times faster here than a comparison sort."""
    spare, cursors = np.empty(len(keys), np.int64), np.zeros((3, (1 << _DIGIT_BITS) + 1), np.uint32)
    for key in keys:
        for place in range(3):
            cursors[place, _digit(key, place) + 1] += 1
    for place in range(3):
        for digit in range(1 << _DIGIT_BITS):
            cursors[place, digit + 1] += cursors[place, digit]
        for key in keys:
            spare[cursors[place, _digit(key, place)]] = key
            cursors[place, _digit(key, place)] += 1
        keys, spare = spare, keys
    return keys


@subroutine
def _starts_of(corners: Array) -> Array:
    """Summing the corners down and across gives each tile's count. Tile t's start is put at t + 1."""
    rows, columns = corners.shape[0] - 1, corners.shape[1] - 1
    starts = np.zeros(rows * columns + 2, np.int64)
    for y in range(rows):
        count = 0
        for x in range(columns):
            corners[y + 1, x] += corners[y, x]
            count += corners[y, x]
            starts[y * columns + x + 2] = starts[y * columns + x + 1] + count
    return starts


@inlined
def _append(entries: Array, cursors: Array, tile: int, splat: int, wanted: bool) -> None:
    """With no branch: one that is not wanted goes to the spare entry at the end."""
    at = np.uint64(tile + 1 if wanted else len(cursors) - 1)
    entries[np.uint64(cursors[at])] = splat
    cursors[at] += wanted


@kernel(parallel=False)
def list_by_tile(splats: Array, width: int, height: int) -> tuple[Array, Array]:
    """Tile t, counted row by row, draws the splats `entries[starts[t]:starts[t + 1]]`.

    Most splats span one or two tiles each way, at random, so loops over those would mostly be mispredicted.
    """
    columns = tiles_across(width)
    corners = np.zeros((tiles_across(height) + 1, columns + 1), np.int64)
    spans = np.empty((len(splats), 4), np.uint16)
    keys = np.empty(len(splats), np.int64)
    count = 0
    for i in range(len(splats)):
        left, top, right, bottom = splats[i, col.LEFT], splats[i, col.TOP], splats[i, col.RIGHT], splats[i, col.BOTTOM]
        if not (left <= right and top <= bottom and right >= 0 and bottom >= 0 and left < width and top < height):
            continue
        x_start, x_stop = np.uint16(int(max(left, 0)) // TILE), np.uint16(int(min(right, width - 1)) // TILE + 1)
        y_start, y_stop = np.uint16(int(max(top, 0)) // TILE), np.uint16(int(min(bottom, height - 1)) // TILE + 1)
        spans[i, 0], spans[i, 1], spans[i, 2], spans[i, 3] = x_start, x_stop, y_start, y_stop
        corners[y_start, x_start] += 1
        corners[y_start, x_stop] -= 1
        corners[y_stop, x_start] -= 1
        corners[y_stop, x_stop] += 1
        # Positive floats sort as their bits do.
        keys[count] = (np.int64(np.float32(splats[i, col.DEPTH]).view(np.int32)) << 32) | i
        count += 1
    # starts[t + 1] is tile t's cursor, and ends as the start of the next tile.
    starts = _starts_of(corners)
    entries = np.empty(starts[-1] + 1, np.int32)
    for key in _sort_by_high_half(keys[:count]):
        i = key & 0xFFFFFFFF
        x, y = np.int64(spans[i, 0]), np.int64(spans[i, 2])
        first, across, down = y * columns + x, spans[i, 1] - x, spans[i, 3] - y
        if max(across, down) <= 2:
            _append(entries, starts, first, i, np.bool_(True))
            _append(entries, starts, first + 1, i, across == 2)
            _append(entries, starts, first + columns, i, down == 2)
            _append(entries, starts, first + columns + 1, i, across + down == 4)
            continue
        for row in range(first, first + down * columns, columns):
            for tile in range(row, row + across):
                _append(entries, starts, tile, i, np.bool_(True))
    return starts[:-1], entries[:-1]
