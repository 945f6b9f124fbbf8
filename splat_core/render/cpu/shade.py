"""The splats' colours from spherical harmonics, a lane for each coefficient, and the gradient of that."""

import numpy as np

from splat_core.gaussians import SH_C0
from splat_core.kernels.lanes import LANES, Lanes, fma, lane, spread, totals
from splat_core.kernels.launch import inlined, on_scalars, subroutine
from splat_core.kernels.memory import load, load_first, store_first
from splat_core.render import layout as col
from splat_core.render.arithmetic import harmonics, projection
from splat_core.render.arithmetic.vectors import Vector
from splat_core.render.cpu.rows import Array, Arrays, camera_of, three

_SLOTS = 3 * LANES
_FACTORS = harmonics.factor_table(_SLOTS)
_CHANNELS = np.ascontiguousarray(np.tile(np.eye(3, dtype=np.float32), LANES))  # channel, slot
_eye_of, _direction_to = on_scalars(projection.eye_of), on_scalars(harmonics.direction_to)
_channel_of, _channel_backward = on_scalars(harmonics.channel_of), on_scalars(harmonics.channel_backward)
_direction_backward = on_scalars(harmonics.direction_backward)


@inlined
def _slope(factor: int, axis: int, slot: int) -> Lanes:
    return load(_FACTORS, (factor * 4 + axis) * _SLOTS + slot)


@inlined
def _factor(factor: int, direction: Vector, slot: int) -> Lanes:
    value = fma(_slope(factor, 0, slot), direction[0], _slope(factor, 3, slot))
    return fma(_slope(factor, 2, slot), direction[2], fma(_slope(factor, 1, slot), direction[1], value))


@subroutine
def shade(start: int, stop: int, numbers: Array, skipped: int, slots: int, fields: Arrays, splats: Array) -> None:
    """Fills in the colours of the splats that are drawn. `skipped` and `slots` are a `Setup`'s."""
    eye, means, dc, rest = _eye_of(camera_of(numbers)), fields[0], fields[4], fields[5]
    for i in range(start, stop):
        if splats[i, col.DEPTH] == 0:
            continue
        higher = spread(0.0)
        if slots:
            direction, _ = _direction_to(three(means, i, 0), eye)
            red = green = blue = spread(0.0)
            for slot in range(0, slots, LANES):
                basis = _factor(0, direction, slot) * _factor(1, direction, slot) * _factor(2, direction, slot)
                terms = basis * load_first(rest, i * rest.shape[1] + skipped + slot, slots - slot)
                red = fma(terms, load(_CHANNELS, slot), red)
                green = fma(terms, load(_CHANNELS, _SLOTS + slot), green)
                blue = fma(terms, load(_CHANNELS, 2 * _SLOTS + slot), blue)
            higher = totals((red, green, blue))
        for channel in range(3):
            splats[i, col.RED + channel] = _channel_of(dc[i, channel], lane(higher, channel))


@subroutine
def shade_backward(
    start: int, stop: int, numbers: Array, skipped: int, slots: int, fields: Arrays,
    splats: Array, d_splats: Array, gradients: Arrays, first: int,
) -> None:  # fmt: skip
    """Writes the gradients of the coefficients in use, and of the means, which start at zero.

    The gradients' rows begin with Gaussian `first`.
    """
    eye, means, rest = _eye_of(camera_of(numbers)), fields[0], fields[5]
    d_means, d_dc, d_rest = gradients[0], gradients[4], gradients[5]
    for i in range(start, stop):
        at, d_row = i - first, (i - first) * rest.shape[1] + skipped
        d_red = _channel_backward(splats[i, col.RED], d_splats[i, col.RED])
        d_green = _channel_backward(splats[i, col.GREEN], d_splats[i, col.GREEN])
        d_blue = _channel_backward(splats[i, col.BLUE], d_splats[i, col.BLUE])
        d_dc[at, 0], d_dc[at, 1], d_dc[at, 2] = d_red * SH_C0, d_green * SH_C0, d_blue * SH_C0
        if slots == 0 or (d_red == 0 and d_green == 0 and d_blue == 0):
            for slot in range(0, slots, LANES):
                store_first(d_rest, d_row + slot, slots - slot, spread(0.0))
            continue
        direction, nearness = _direction_to(three(means, i, 0), eye)
        d_x = d_y = d_z = spread(0.0)
        for slot in range(0, slots, LANES):
            d_terms = fma(load(_CHANNELS, _SLOTS + slot), d_green, load(_CHANNELS, slot) * d_red)
            d_terms = fma(load(_CHANNELS, 2 * _SLOTS + slot), d_blue, d_terms)
            a, b, c = _factor(0, direction, slot), _factor(1, direction, slot), _factor(2, direction, slot)
            store_first(d_rest, d_row + slot, slots - slot, d_terms * a * b * c)
            d_basis = d_terms * load_first(rest, i * rest.shape[1] + skipped + slot, slots - slot)
            d_a, d_b, d_c = d_basis * b * c, d_basis * a * c, d_basis * a * b
            d_x = fma(d_a, _slope(0, 0, slot), fma(d_b, _slope(1, 0, slot), fma(d_c, _slope(2, 0, slot), d_x)))
            d_y = fma(d_a, _slope(0, 1, slot), fma(d_b, _slope(1, 1, slot), fma(d_c, _slope(2, 1, slot), d_y)))
            d_z = fma(d_a, _slope(0, 2, slot), fma(d_b, _slope(1, 2, slot), fma(d_c, _slope(2, 2, slot), d_z)))
        sums = totals((d_x, d_y, d_z))
        d_direction = lane(sums, 0) * 1.0, lane(sums, 1) * 1.0, lane(sums, 2) * 1.0
        d_means[at, 0], d_means[at, 1], d_means[at, 2] = _direction_backward(direction, nearness, d_direction)
