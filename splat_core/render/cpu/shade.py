"""View-dependent colour from spherical harmonics, and its gradient.

On the unit sphere every real harmonic up to degree 3 is a product of three linear functions of the direction.
So one table gives all the harmonics at once, a lane for each coefficient, and the product rule their derivatives.
"""

import math
from typing import Any

import numpy as np
from numba import prange

from splat_core.kernels.lanes import LANES, Lanes, fma, lane, spread, totals
from splat_core.kernels.launch import inlined, kernel, share, subroutine
from splat_core.kernels.memory import load, load_first, store_first
from splat_core.render.cpu import layout as col
from splat_core.render.cpu.vectors import Vector, dot, mix, row

Array = np.ndarray
_SLOTS = 48  # 16 harmonics by 3 colours, ordered as the coefficients are.


def _factor_table() -> Array:
    x, y, z, one = np.eye(4)
    r3, r5 = math.sqrt(3), math.sqrt(5)
    # Each harmonic's sign, its squared norm times π, and its factors.
    harmonics = [
        (1, 1 / 4, one, one, one),
        (-1, 3 / 4, y, one, one),
        (1, 3 / 4, z, one, one),
        (-1, 3 / 4, x, one, one),
        (1, 15 / 4, x, y, one),
        (-1, 15 / 4, y, z, one),
        (1, 5 / 16, r3 * z - one, r3 * z + one, one),
        (-1, 15 / 4, x, z, one),
        (1, 15 / 16, x - y, x + y, one),
        (-1, 35 / 32, y, r3 * x - y, r3 * x + y),
        (1, 105 / 4, x, y, z),
        (-1, 21 / 32, y, r5 * z - one, r5 * z + one),
        (1, 7 / 16, z, r5 * z - r3 * one, r5 * z + r3 * one),
        (-1, 21 / 32, x, r5 * z - one, r5 * z + one),
        (1, 105 / 16, z, x - y, x + y),
        (-1, 35 / 32, x, x - r3 * y, x + r3 * y),
    ]
    table = np.array([[sign * math.sqrt(norm / math.pi) * a, b, c] for sign, norm, a, b, c in harmonics])
    return np.ascontiguousarray(table.repeat(3, axis=0).transpose(1, 2, 0), dtype=np.float32)


_FACTORS = _factor_table()  # factor, (x, y, z, 1), slot
_CHANNELS = np.ascontiguousarray(np.tile(np.eye(3, dtype=np.float32), 16))  # channel, slot


@inlined
def _slope(factor: int, axis: int, slot: int) -> Lanes:
    return load(_FACTORS, (factor * 4 + axis) * _SLOTS + slot)


@inlined
def _factor(factor: int, direction: Vector, slot: int) -> Lanes:
    value = fma(_slope(factor, 0, slot), direction[0], _slope(factor, 3, slot))
    return fma(_slope(factor, 2, slot), direction[2], fma(_slope(factor, 1, slot), direction[1], value))


@inlined
def _direction(mean: Vector, eye: Vector) -> Any:
    offset = mix(1.0, mean, -1.0, eye)
    inverse_distance = 1.0 / math.sqrt(dot(offset, offset))
    return mix(inverse_distance, offset, 0.0, offset), inverse_distance


@subroutine
def _shade_range(start: int, stop: int, eye: Vector, means: Array, coefficients: Array, splats: Array) -> None:
    slots = coefficients.shape[1]
    for i in range(start, stop):
        if splats[i, col.DEPTH] == 0:
            continue
        direction, _ = _direction(row(means, i), eye)
        red = green = blue = spread(0.0)
        for slot in range(0, slots, LANES):
            basis = _factor(0, direction, slot) * _factor(1, direction, slot) * _factor(2, direction, slot)
            terms = basis * load_first(coefficients, i * slots + slot, slots - slot)
            red = fma(terms, load(_CHANNELS, slot), red)
            green = fma(terms, load(_CHANNELS, _SLOTS + slot), green)
            blue = fma(terms, load(_CHANNELS, 2 * _SLOTS + slot), blue)
        color = totals((red, green, blue)) + 0.5
        for channel in range(3):
            value = lane(color, channel)
            splats[i, col.RED + channel] = value if 0 < value < np.inf else 0


@kernel(parallel=True)
def shade(workers: int, eye: Array, means: Array, coefficients: Array, splats: Array) -> None:
    """Fills in the colours of the splats that are drawn. `coefficients` has one flat row per Gaussian."""
    for worker in prange(workers):
        start, stop = share(len(means), worker, workers)
        _shade_range(start, stop, row(eye, 0), means, coefficients, splats)


@subroutine
def _shade_backward_range(
    start: int, stop: int, eye: Vector, means: Array, coefficients: Array, splats: Array, d_splats: Array,
    d_means: Array, d_coefficients: Array,
) -> None:  # fmt: skip
    slots = coefficients.shape[1]
    for i in range(start, stop):
        d_red = d_splats[i, col.RED] * (splats[i, col.RED] > 0)
        d_green = d_splats[i, col.GREEN] * (splats[i, col.GREEN] > 0)
        d_blue = d_splats[i, col.BLUE] * (splats[i, col.BLUE] > 0)
        if d_red == 0 and d_green == 0 and d_blue == 0:
            for slot in range(0, slots, LANES):
                store_first(d_coefficients, i * slots + slot, slots - slot, spread(0.0))
            continue
        direction, inverse_distance = _direction(row(means, i), eye)
        d_x = d_y = d_z = spread(0.0)
        for slot in range(0, slots, LANES):
            d_terms = fma(load(_CHANNELS, _SLOTS + slot), d_green, load(_CHANNELS, slot) * d_red)
            d_terms = fma(load(_CHANNELS, 2 * _SLOTS + slot), d_blue, d_terms)
            a, b, c = _factor(0, direction, slot), _factor(1, direction, slot), _factor(2, direction, slot)
            store_first(d_coefficients, i * slots + slot, slots - slot, d_terms * a * b * c)
            d_basis = d_terms * load_first(coefficients, i * slots + slot, slots - slot)
            d_a, d_b, d_c = d_basis * b * c, d_basis * a * c, d_basis * a * b
            d_x = fma(d_a, _slope(0, 0, slot), fma(d_b, _slope(1, 0, slot), fma(d_c, _slope(2, 0, slot), d_x)))
            d_y = fma(d_a, _slope(0, 1, slot), fma(d_b, _slope(1, 1, slot), fma(d_c, _slope(2, 1, slot), d_y)))
            d_z = fma(d_a, _slope(0, 2, slot), fma(d_b, _slope(1, 2, slot), fma(d_c, _slope(2, 2, slot), d_z)))
        sums = totals((d_x, d_y, d_z))
        d_direction = lane(sums, 0) * 1.0, lane(sums, 1) * 1.0, lane(sums, 2) * 1.0
        d_mean = mix(inverse_distance, d_direction, -inverse_distance * dot(d_direction, direction), direction)
        d_means[i, 0], d_means[i, 1], d_means[i, 2] = d_mean


@kernel(parallel=True)
def shade_backward(
    workers: int, eye: Array, means: Array, coefficients: Array, splats: Array, d_splats: Array,
    d_means: Array, d_coefficients: Array,
) -> None:  # fmt: skip
    """`d_means` starts at zero; all of `d_coefficients` is written."""
    for worker in prange(workers):
        start, stop = share(len(means), worker, workers)
        _shade_backward_range(start, stop, row(eye, 0), means, coefficients, splats, d_splats, d_means, d_coefficients)
