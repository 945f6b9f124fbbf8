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


@subroutine
def _sort_by_high_half(keys: Array) -> Array:
    """A stable radix sort, several times faster here than a comparison sort."""
    spare = np.empty(len(keys), np.int64)
    digit_mask = (1 << _DIGIT_BITS) - 1
    for shift in range(32, 64, _DIGIT_BITS):
        cursors = np.zeros(digit_mask + 2, np.int64)
        for key in keys:
            cursors[((key >> shift) & digit_mask) + 1] += 1
        for digit in range(digit_mask):
            cursors[digit + 1] += cursors[digit]
        for key in keys:
            digit = (key >> shift) & digit_mask
            spare[cursors[digit]] = key
            cursors[digit] += 1
        keys, spare = spare, keys
    return keys


@kernel(parallel=False)
def list_by_tile(splats: Array, width: int, height: int) -> tuple[Array, Array]:
    """Tile t, counted row by row, draws the splats `entries[starts[t]:starts[t + 1]]`."""
    columns = tiles_across(width)
    starts = np.zeros(columns * tiles_across(height) + 2, np.int64)
    spans = np.empty((len(splats), 4), np.int16)
    keys = np.empty(len(splats), np.int64)
    count = 0
    for i in range(len(splats)):
        left, top, right, bottom = splats[i, col.LEFT], splats[i, col.TOP], splats[i, col.RIGHT], splats[i, col.BOTTOM]
        if not (left <= right and top <= bottom and right >= 0 and bottom >= 0 and left < width and top < height):
            continue
        spans[i, 0], spans[i, 1] = int(max(left, 0)) // TILE, int(min(right, width - 1)) // TILE + 1
        spans[i, 2], spans[i, 3] = int(max(top, 0)) // TILE, int(min(bottom, height - 1)) // TILE + 1
        for y in range(spans[i, 2], spans[i, 3]):
            for x in range(spans[i, 0], spans[i, 1]):
                starts[y * columns + x + 2] += 1
        # Positive floats sort as their bits do.
        keys[count] = (np.int64(np.float32(splats[i, col.DEPTH]).view(np.int32)) << 32) | i
        count += 1
    for tile in range(2, len(starts)):
        starts[tile] += starts[tile - 1]
    entries = np.empty(starts[-1], np.int32)
    # starts[t + 1] is tile t's cursor, and ends as the start of the next tile.
    for key in _sort_by_high_half(keys[:count]):
        i = key & 0xFFFFFFFF
        for y in range(spans[i, 2], spans[i, 3]):
            for x in range(spans[i, 0], spans[i, 1]):
                entries[starts[y * columns + x + 1]] = i
                starts[y * columns + x + 1] += 1
    return starts[:-1], entries
