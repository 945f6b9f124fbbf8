"""A tile's working memory: planes of pixels, stored block by block, and their way to and from the image."""

import numpy as np

from splat_core.kernels.lanes import LANES, bits, fma, spread
from splat_core.kernels.launch import inlined, subroutine
from splat_core.kernels.memory import load_first, load_quads, store, store_first, store_quads
from splat_core.render.cpu.blocks import BLOCKS, inside_image, place
from splat_core.render.cpu.tiling import TILE, tiles_across

Array = np.ndarray
Bounds = tuple[int, int, int, int]
"""A tile's first column and row in the image, and how many of its columns and rows lie inside."""

# Planes exactly 4 KiB apart would compete for the same cache sets.
_STRIDE = (BLOCKS + 5) * LANES
STATE_SIZE = 7 * _STRIDE
# The image's channels (or their gradients), then what a pass carries along.
RED, GREEN, BLUE, ALPHA, DEPTH, TRANSMITTANCE, REMAINING = range(0, STATE_SIZE, _STRIDE)


@inlined
def bounds_of(tile: int, image: Array) -> Bounds:
    _, height, width = image.shape
    left, top = tile % tiles_across(width) * TILE, tile // tiles_across(width) * TILE
    return left, top, min(TILE, width - left), min(TILE, height - top)


@subroutine
def clear(state: Array, bounds: Bounds) -> int:
    """Returns a bit for each block that holds part of the image."""
    for offset in range(0, STATE_SIZE, LANES):
        store(state, offset, spread(0.0))
    unfinished = 0
    for block in range(BLOCKS):
        inside = inside_image(block, bounds[2], bounds[3])
        store(state, TRANSMITTANCE + block * LANES, inside)
        unfinished |= (bits(inside > 0.0) != 0) << block
    return unfinished


@subroutine
def write_image(state: Array, bounds: Bounds, image: Array) -> None:
    (channels, height, width), (left, top, columns, rows) = image.shape, bounds
    for channel in range(channels):
        for y in range(rows):
            for x in range(0, columns, LANES):
                pixels = load_quads(state, channel * _STRIDE + place(x, y))
                store_first(image, (channel * height + top + y) * width + left + x, columns - x, pixels)


@subroutine
def read_gradient(state: Array, bounds: Bounds, image: Array, d_image: Array) -> None:
    """The loss is locally linear in a pixel. REMAINING is the part of it due to the splats not yet passed."""
    (channels, height, width), (left, top, columns, rows) = image.shape, bounds
    for y in range(rows):
        for x in range(0, columns, LANES):
            remaining = spread(0.0)
            for channel in range(channels):
                at = (channel * height + top + y) * width + left + x
                d_pixels = load_first(d_image, at, columns - x)
                store_quads(state, channel * _STRIDE + place(x, y), d_pixels)
                remaining = fma(d_pixels, load_first(image, at, columns - x), remaining)
            store_quads(state, REMAINING + place(x, y), remaining)
