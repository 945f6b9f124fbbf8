"""Front-to-back alpha compositing of each tile's splats, and its gradient.

Each pass is inlined three times with constant flags (surfels, with depth, plain), so that no variant pays for another.
"""

import numpy as np
from numba import prange

from splat_core.kernels.lanes import LANES, Lanes, absolute, bits, fma, lane, lowest_bit, spread, totals, where
from splat_core.kernels.launch import inlined, kernel, subroutine
from splat_core.kernels.memory import load, prefetch, store
from splat_core.render import layout as col
from splat_core.render.cpu import tile_state as plane
from splat_core.render.cpu.blocks import blend, blocks_reached, sample, shape_of
from splat_core.render.cpu.tile_state import Bounds, bounds_of, clear, read_gradient, write_image
from splat_core.render.records import MAX_ALPHA

Array = np.ndarray
_LOOKAHEAD = 6


@inlined
def _splat(splats: Array, entries: Array, entry: int) -> Lanes:
    """Depth order jumps about the table, so later rows are asked for early."""
    prefetch(splats, entries[min(entry + _LOOKAHEAD, len(entries) - 1)] * col.COLUMNS)
    return load(splats, entries[entry] * col.COLUMNS)


@inlined
def _forward(
    splats: Array, entries: Array, bounds: Bounds, unfinished: int, state: Array, tilted: bool, with_depth: bool
) -> int:
    """Returns how many of the entries it needed."""
    used = 0
    while unfinished and used < len(entries):
        splat = _splat(splats, entries, used)
        used += 1
        shape = shape_of(splat, bounds[0], bounds[1])
        pending = blocks_reached(splat, shape, bounds[0], bounds[1], tilted) & unfinished
        while pending:
            block = lowest_bit(pending)
            pending &= pending - 1
            at = block * LANES
            weight, behind, going = blend(sample(shape, at, tilted)[3], load(state, plane.TRANSMITTANCE + at))
            store(state, plane.TRANSMITTANCE + at, behind)
            unfinished ^= (bits(going) == 0) << block
            store(state, plane.RED + at, fma(weight, lane(splat, col.RED), load(state, plane.RED + at)))
            store(state, plane.GREEN + at, fma(weight, lane(splat, col.GREEN), load(state, plane.GREEN + at)))
            store(state, plane.BLUE + at, fma(weight, lane(splat, col.BLUE), load(state, plane.BLUE + at)))
            store(state, plane.ALPHA + at, weight + load(state, plane.ALPHA + at))
            if with_depth:
                store(state, plane.DEPTH + at, fma(weight, lane(splat, col.DEPTH), load(state, plane.DEPTH + at)))
    return used


@subroutine
def _forward_tile(tile: int, splats: Array, entries: Array, tilted: bool, state: Array, image: Array) -> int:
    bounds = bounds_of(tile, image)
    unfinished = clear(state, bounds)
    if tilted:
        used = _forward(splats, entries, bounds, unfinished, state, np.bool_(True), np.bool_(False))
    elif len(image) > 4:
        used = _forward(splats, entries, bounds, unfinished, state, np.bool_(False), np.bool_(True))
    else:
        used = _forward(splats, entries, bounds, unfinished, state, np.bool_(False), np.bool_(False))
    write_image(state, bounds, image)
    return used


@kernel(parallel=True)
def composite(
    splats: Array, starts: Array, entries: Array, tilted: bool, states: Array, image: Array, stops: Array
) -> None:
    """Writes the planes red, green, blue, alpha and, if there is a fifth, summed depth. One state per worker."""
    for worker in prange(len(states)):
        for tile in range(np.int64(worker), len(stops), len(states)):
            listed = entries[starts[tile] : starts[tile + 1]]
            stops[tile] = starts[tile] + _forward_tile(tile, splats, listed, tilted, states[worker], image)


@inlined
def _backward(
    splats: Array, entries: Array, bounds: Bounds, unfinished: int, state: Array, d_entries: Array,
    tilted: bool, with_depth: bool,
) -> None:  # fmt: skip
    for entry in range(len(entries)):
        splat = _splat(splats, entries, entry)
        shape = shape_of(splat, bounds[0], bounds[1])
        pending = blocks_reached(splat, shape, bounds[0], bounds[1], tilted) & unfinished
        xx, xy, yy = lane(splat, col.CONIC_XX), lane(splat, col.CONIC_XY), lane(splat, col.CONIC_YY)
        d_x = d_y = d_xx = d_xy = d_yy = d_peak = d_tilt_x = d_tilt_y = spread(0.0)
        d_red = d_green = d_blue = d_depth = abs_x = abs_y = spread(0.0)
        while pending:
            block = lowest_bit(pending)
            pending &= pending - 1
            at = block * LANES
            dx, dy, stretch, alpha = sample(shape, at, tilted)
            weight, behind, going = blend(alpha, load(state, plane.TRANSMITTANCE + at))
            store(state, plane.TRANSMITTANCE + at, behind)
            unfinished ^= (bits(going) == 0) << block

            red, green = load(state, plane.RED + at), load(state, plane.GREEN + at)
            blue = load(state, plane.BLUE + at)
            d_red, d_green, d_blue = fma(weight, red, d_red), fma(weight, green, d_green), fma(weight, blue, d_blue)
            worth = fma(red, lane(splat, col.RED), load(state, plane.ALPHA + at))
            worth = fma(blue, lane(splat, col.BLUE), fma(green, lane(splat, col.GREEN), worth))
            if with_depth:
                d_depth = fma(weight, load(state, plane.DEPTH + at), d_depth)
                worth = fma(load(state, plane.DEPTH + at), lane(splat, col.DEPTH), worth)
            own = weight * worth
            remaining = load(state, plane.REMAINING + at) - own
            store(state, plane.REMAINING + at, remaining)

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


@subroutine
def _backward_tile(
    tile: int, splats: Array, entries: Array, tilted: bool, state: Array, image: Array, d_image: Array, d_entries: Array
) -> None:
    bounds = bounds_of(tile, image)
    unfinished = clear(state, bounds)
    read_gradient(state, bounds, image, d_image)
    if tilted:
        _backward(splats, entries, bounds, unfinished, state, d_entries, np.bool_(True), np.bool_(False))
    elif len(image) > 4:
        _backward(splats, entries, bounds, unfinished, state, d_entries, np.bool_(False), np.bool_(True))
    else:
        _backward(splats, entries, bounds, unfinished, state, d_entries, np.bool_(False), np.bool_(False))


@kernel(parallel=True)
def composite_backward(
    splats: Array, starts: Array, stops: Array, entries: Array, tilted: bool, states: Array,
    image: Array, d_image: Array, d_entries: Array, d_splats: Array,
) -> None:  # fmt: skip
    """Each entry gets its own gradient, summed afterwards: no atomics, and the same result on any thread count."""
    for worker in prange(len(states)):
        for tile in range(np.int64(worker), len(stops), len(states)):
            start, stop = starts[tile], stops[tile]
            _backward_tile(
                tile, splats, entries[start:stop], tilted, states[worker], image, d_image, d_entries[start:stop]
            )
    for tile in range(len(stops)):
        for entry in range(starts[tile], stops[tile]):
            at = entries[entry] * col.COLUMNS
            store(d_splats, at, load(d_splats, at) + load(d_entries, entry * col.COLUMNS))
