"""The colours of 16 Gaussians from their spherical harmonics, and the gradient of that."""

from splat_core.gaussians import SH_C0
from splat_core.kernels.lanes import LANES, Lanes, fma, spread, where
from splat_core.kernels.launch import inlined, on_lanes
from splat_core.kernels.memory import load, load_columns, store, store_columns
from splat_core.render.arithmetic import harmonics
from splat_core.render.arithmetic.vectors import Vector
from splat_core.render.cpu.rows import Array

_SLOTS = 3 * LANES
SCRATCH_SIZE = _SLOTS * LANES
"""A vector for each coefficient past degree 0."""
_FACTORS = harmonics.factor_table(_SLOTS)
_direction_to, _direction_backward = on_lanes(harmonics.direction_to), on_lanes(harmonics.direction_backward)
_channel_of, _channel_backward = on_lanes(harmonics.channel_of), on_lanes(harmonics.channel_backward)


@inlined
def _read(row: int, rows: int, rest: Array, skipped: int, slots: int, scratch: Array) -> None:
    for first in range(0, slots, LANES):
        columns = load_columns(rest, row, rows, skipped + first, slots - first)
        for k in range(LANES):
            store(scratch, (first + k) * LANES, columns[k])


@inlined
def _four(scratch: Array, slot: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    at = slot * LANES
    return load(scratch, at), load(scratch, at + LANES), load(scratch, at + 2 * LANES), load(scratch, at + 3 * LANES)


@inlined
def _write(row: int, rows: int, rest: Array, skipped: int, slots: int, scratch: Array) -> None:
    for first in range(0, slots, LANES):
        columns = (
            _four(scratch, first) + _four(scratch, first + 4) + _four(scratch, first + 8) + _four(scratch, first + 12)
        )
        store_columns(rest, row, rows, skipped + first, slots - first, columns)


@inlined
def _factor(factor: int, slot: int, direction: Vector) -> Lanes:
    value = fma(direction[0], _FACTORS[factor, 0, slot], _FACTORS[factor, 3, slot])
    return fma(direction[2], _FACTORS[factor, 2, slot], fma(direction[1], _FACTORS[factor, 1, slot], value))


@inlined
def _along(axis: int, slot: int, d_factors: Vector, total: Lanes) -> Lanes:
    total = fma(d_factors[0], _FACTORS[0, axis, slot], total)
    return fma(d_factors[2], _FACTORS[2, axis, slot], fma(d_factors[1], _FACTORS[1, axis, slot], total))


@inlined
def shade(
    row: int, rows: int, mean: Vector, eye: Vector, dc: Array, rest: Array, skipped: int, slots: int, scratch: Array
) -> Vector:
    _read(row, rows, rest, skipped, slots, scratch)
    direction, _ = _direction_to(mean, eye)
    red = green = blue = spread(0.0)
    for slot in range(0, slots, 3):
        basis = _factor(0, slot, direction) * _factor(1, slot, direction) * _factor(2, slot, direction)
        red = fma(basis, load(scratch, slot * LANES), red)
        green = fma(basis, load(scratch, (slot + 1) * LANES), green)
        blue = fma(basis, load(scratch, (slot + 2) * LANES), blue)
    base = load_columns(dc, row, rows, 0, 3)
    return _channel_of(base[0], red), _channel_of(base[1], green), _channel_of(base[2], blue)


@inlined
def _exchange(scratch: Array, slot: int, pull: Lanes, basis: Lanes) -> Lanes:
    """Leaves a coefficient's gradient in its place, and gives its part of the harmonic's."""
    d_basis = where(pull != 0.0, pull * load(scratch, slot * LANES), 0.0)
    store(scratch, slot * LANES, where(pull != 0.0, pull * basis, 0.0))
    return d_basis


@inlined
def shade_backward(
    row: int, rows: int, mean: Vector, eye: Vector, rest: Array, skipped: int, slots: int, scratch: Array,
    color: Vector, d_color: Vector, d_row: int, d_dc: Array, d_rest: Array,
) -> Vector:  # fmt: skip
    """Writes the gradients of the coefficients in use, and gives the mean's. Where nothing pulls, any may be broken."""
    red, green = _channel_backward(color[0], d_color[0]), _channel_backward(color[1], d_color[1])
    blue = _channel_backward(color[2], d_color[2])
    store_columns(d_dc, d_row, rows, 0, 3, (red * SH_C0, green * SH_C0, blue * SH_C0))
    _read(row, rows, rest, skipped, slots, scratch)
    direction, nearness = _direction_to(mean, eye)
    d_x = d_y = d_z = spread(0.0)
    for slot in range(0, slots, 3):
        a, b, c = _factor(0, slot, direction), _factor(1, slot, direction), _factor(2, slot, direction)
        basis = a * b * c
        d_basis = _exchange(scratch, slot, red, basis) + _exchange(scratch, slot + 1, green, basis)
        d_basis += _exchange(scratch, slot + 2, blue, basis)
        d_factors = d_basis * b * c, d_basis * a * c, d_basis * a * b
        d_x, d_y, d_z = (
            _along(0, slot, d_factors, d_x),
            _along(1, slot, d_factors, d_y),
            _along(2, slot, d_factors, d_z),
        )
    _write(d_row, rows, d_rest, skipped, slots, scratch)
    x, y, z = _direction_backward(direction, nearness, (d_x, d_y, d_z))
    pulled = (red != 0.0) | (green != 0.0) | (blue != 0.0)
    return where(pulled, x, 0.0), where(pulled, y, 0.0), where(pulled, z, 0.0)
