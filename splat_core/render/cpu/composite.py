"""Front-to-back alpha compositing of each tile's splats, and its gradient."""

import numpy as np
from numba import prange

from splat_core.kernels.lanes import LANES, absolute, bits, fma, lane, lowest_bit, spread, totals, where
from splat_core.kernels.launch import inlined, kernel, subroutine
from splat_core.kernels.memory import load, load_first, load_quads, store, store_first, store_quads
from splat_core.render.cpu import layout as col
from splat_core.render.cpu.blocks import PLANE, blend, blocks_reached, inside_image, place, sample, shape_of
from splat_core.render.cpu.layout import TILE
from splat_core.render.cpu.tiling import tiles_across
from splat_core.render.records import MAX_ALPHA

Array = np.ndarray

# A tile's state: the image's channels (or their gradients), then what the pass carries along.
_RED, _GREEN, _BLUE, _ALPHA, _DEPTH, _TRANSMITTANCE, _REMAINING = range(0, 7 * PLANE, PLANE)
STATE_SIZE = 7 * PLANE


@inlined
def _bounds(tile: int, width: int, height: int) -> tuple[int, int, int, int]:
    left, top = tile % tiles_across(width) * TILE, tile // tiles_across(width) * TILE
    return left, top, min(TILE, width - left), min(TILE, height - top)


@subroutine
def _clear(state: Array, columns: int, rows: int) -> int:
    """Returns a bit for each block that holds part of the image."""
    for offset in range(0, STATE_SIZE, LANES):
        store(state, offset, spread(0.0))
    unfinished = 0
    for block in range(PLANE // LANES):
        inside = inside_image(block, columns, rows)
        store(state, _TRANSMITTANCE + block * LANES, inside)
        unfinished |= (bits(inside > 0.0) != 0) << block
    return unfinished


@subroutine
def _composite_tile(tile: int, splats: Array, entries: Array, tilted: bool, state: Array, image: Array) -> int:
    """Returns how many of the entries it needed."""
    channels, height, width = image.shape
    left, top, columns, rows = _bounds(tile, width, height)
    unfinished = _clear(state, columns, rows)
    used = 0
    while unfinished and used < len(entries):
        splat = load(splats, entries[used] * col.COLUMNS)
        used += 1
        shape = shape_of(splat, left, top)
        pending = blocks_reached(splat, shape, left, top, tilted) & unfinished
        while pending:
            block = lowest_bit(pending)
            pending &= pending - 1
            at = block * LANES
            weight, behind, going = blend(sample(shape, at, tilted)[3], load(state, _TRANSMITTANCE + at))
            store(state, _TRANSMITTANCE + at, behind)
            unfinished ^= (bits(going) == 0) << block
            store(state, _RED + at, fma(weight, lane(splat, col.RED), load(state, _RED + at)))
            store(state, _GREEN + at, fma(weight, lane(splat, col.GREEN), load(state, _GREEN + at)))
            store(state, _BLUE + at, fma(weight, lane(splat, col.BLUE), load(state, _BLUE + at)))
            store(state, _ALPHA + at, weight + load(state, _ALPHA + at))
            if channels > 4:
                store(state, _DEPTH + at, fma(weight, lane(splat, col.DEPTH), load(state, _DEPTH + at)))
    for channel in range(channels):
        for y in range(rows):
            for x in range(0, columns, LANES):
                pixels = load_quads(state, channel * PLANE + place(x, y))
                store_first(image, (channel * height + top + y) * width + left + x, columns - x, pixels)
    return used


@kernel(parallel=True)
def composite(
    splats: Array, starts: Array, entries: Array, tilted: bool, states: Array, image: Array, stops: Array
) -> None:
    """Writes the planes red, green, blue, alpha and, if there is a fifth, summed depth. One state per worker."""
    for worker in prange(len(states)):
        for tile in range(np.int64(worker), len(stops), len(states)):
            listed = entries[starts[tile] : starts[tile + 1]]
            stops[tile] = starts[tile] + _composite_tile(tile, splats, listed, tilted, states[worker], image)


@subroutine
def _composite_tile_backward(
    tile: int, splats: Array, entries: Array, tilted: bool, state: Array, image: Array, d_image: Array, d_entries: Array
) -> None:
    channels, height, width = image.shape
    left, top, columns, rows = _bounds(tile, width, height)
    unfinished = _clear(state, columns, rows)
    # The loss is locally linear in the pixel. `remaining` is the part of it due to the splats not yet passed.
    for y in range(rows):
        for x in range(0, columns, LANES):
            remaining = spread(0.0)
            for channel in range(channels):
                at = (channel * height + top + y) * width + left + x
                d_pixels = load_first(d_image, at, columns - x)
                store_quads(state, channel * PLANE + place(x, y), d_pixels)
                remaining = fma(d_pixels, load_first(image, at, columns - x), remaining)
            store_quads(state, _REMAINING + place(x, y), remaining)

    for entry in range(len(entries)):
        splat = load(splats, entries[entry] * col.COLUMNS)
        shape = shape_of(splat, left, top)
        pending = blocks_reached(splat, shape, left, top, tilted) & unfinished
        xx, xy, yy = lane(splat, col.CONIC_XX), lane(splat, col.CONIC_XY), lane(splat, col.CONIC_YY)
        d_x = d_y = d_xx = d_xy = d_yy = d_peak = d_tilt_x = d_tilt_y = spread(0.0)
        d_red = d_green = d_blue = d_depth = abs_x = abs_y = spread(0.0)
        while pending:
            block = lowest_bit(pending)
            pending &= pending - 1
            at = block * LANES
            dx, dy, stretch, alpha = sample(shape, at, tilted)
            weight, behind, going = blend(alpha, load(state, _TRANSMITTANCE + at))
            store(state, _TRANSMITTANCE + at, behind)
            unfinished ^= (bits(going) == 0) << block

            red, green, blue = load(state, _RED + at), load(state, _GREEN + at), load(state, _BLUE + at)
            d_red, d_green, d_blue = fma(weight, red, d_red), fma(weight, green, d_green), fma(weight, blue, d_blue)
            worth = fma(red, lane(splat, col.RED), load(state, _ALPHA + at))
            worth = fma(blue, lane(splat, col.BLUE), fma(green, lane(splat, col.GREEN), worth))
            if channels > 4:
                d_depth = fma(weight, load(state, _DEPTH + at), d_depth)
                worth = fma(load(state, _DEPTH + at), lane(splat, col.DEPTH), worth)
            own = weight * worth
            remaining = load(state, _REMAINING + at) - own
            store(state, _REMAINING + at, remaining)

            d_power = where(going & (alpha < MAX_ALPHA), own - remaining * (alpha / (1.0 - alpha)), 0.0)
            d_peak += d_power
            slope_x, slope_y = fma(dx, xx, dy * xy), fma(dx, xy, dy * yy)
            if tilted:
                stretch = where(alpha > 0.0, stretch, 0.0)
                d_power *= stretch * stretch
                d_stretch = d_power * stretch * fma(dx, slope_x, dy * slope_y)
                d_tilt_x, d_tilt_y = fma(d_stretch, dx, d_tilt_x), fma(d_stretch, dy, d_tilt_y)
            else:
                pull_x, pull_y = d_power * slope_x, d_power * slope_y
                d_x, d_y, abs_x, abs_y = d_x + pull_x, d_y + pull_y, abs_x + absolute(pull_x), abs_y + absolute(pull_y)
            moment = d_power * dx
            d_xx, d_xy, d_yy = fma(moment, dx, d_xx), fma(moment, dy, d_xy), fma(d_power * dy, dy, d_yy)
        sums = (
            d_x, d_y, d_xx * -0.5, d_xy * -1.0, d_yy * -0.5, d_peak,
            d_red, d_green, d_blue, d_depth, d_tilt_x, d_tilt_y, abs_x, abs_y,
        )  # fmt: skip
        store(d_entries, entry * col.COLUMNS, totals(sums))


@kernel(parallel=True)
def composite_backward(
    splats: Array, starts: Array, stops: Array, entries: Array, tilted: bool, states: Array,
    image: Array, d_image: Array, d_entries: Array, d_splats: Array,
) -> None:  # fmt: skip
    """Each entry gets its own gradient, summed afterwards: no atomics, and the same result on any thread count."""
    for worker in prange(len(states)):
        for tile in range(np.int64(worker), len(stops), len(states)):
            start, stop = starts[tile], stops[tile]
            _composite_tile_backward(
                tile, splats, entries[start:stop], tilted, states[worker], image, d_image, d_entries[start:stop]
            )
    for tile in range(len(stops)):
        for entry in range(starts[tile], stops[tile]):
            at = entries[entry] * col.COLUMNS
            store(d_splats, at, load(d_splats, at) + load(d_entries, entry * col.COLUMNS))
