"""The splats' colours from spherical harmonics, and the gradient of that: written out, or straight into Adam.

A program holds a block of Gaussians by their harmonics past degree 0, so that a warp reads two whole rows at a time.
"""

import triton.language as tl

from splat_core.gaussians import SH_C0
from splat_core.kernels.gpu import Block, Pointer, kernel
from splat_core.render.arithmetic.harmonics import (
    channel_backward,
    channel_of,
    direction_backward,
    direction_to,
)
from splat_core.render.arithmetic.projection import eye_of
from splat_core.render.arithmetic.vectors import Vector
from splat_core.render.gpu.rows import pose_at, rows_of, three, update
from splat_core.render.layout import COLUMNS, DEPTH, RED
from splat_core.render.passes import GEOMETRY

BLOCK = 32
_HARMONICS = 16
SLOTS = 3 * _HARMONICS
_DC, _REST = GEOMETRY, GEOMETRY + 1


def _reds() -> Block:
    """Each harmonic's first slot."""
    return 3 * tl.arange(0, _HARMONICS)[None, :]


def _slope(table: Pointer, factor: tl.constexpr, axis: tl.constexpr) -> Block:
    return tl.load(table + (factor * 4 + axis) * SLOTS + _reds())


def _factor(table: Pointer, factor: tl.constexpr, direction: Vector) -> Block:
    value = _slope(table, factor, 3)
    for axis in tl.static_range(3):
        value = value + _slope(table, factor, axis) * direction[axis][:, None]
    return value


def _factors(table: Pointer, direction: Vector) -> Vector:
    return _factor(table, 0, direction), _factor(table, 1, direction), _factor(table, 2, direction)


@kernel()
def shade(
    means: Pointer, dc: Pointer, rest: Pointer, dc_width: int, rest_width: int, skipped: int, slots: int,
    pose: Pointer, table: Pointer, count: int, splats: Pointer,
) -> None:  # fmt: skip
    i, real = rows_of(count, BLOCK)
    drawn, slot = real & (tl.load(splats + i * COLUMNS + DEPTH) != 0), _reds()
    direction, _nearness = direction_to(three(means + 3 * i), eye_of(pose_at(pose)))
    a, b, c = _factors(table, direction)
    reds, used = rest + i[:, None] * rest_width + skipped + slot, drawn[:, None] & (slot < slots)
    for k in tl.static_range(3):
        higher = tl.sum(a * b * c * tl.load(reds + k, used, 0.0), 1)
        tl.store(splats + i * COLUMNS + RED + k, channel_of(tl.load(dc + i * dc_width + k), higher), drawn)


def _pull(splats: Pointer, d_splats: Pointer, at: Block) -> Block:
    return channel_backward(tl.load(splats + at), tl.load(d_splats + at))


def _gradients(
    means: Pointer, rows: Pointer, slots: int, pose: Pointer, table: Pointer, i: Block, real: Block,
    splats: Pointer, d_splats: Pointer, d_looks: Pointer,
) -> tuple[Vector, Block]:  # fmt: skip
    """The colours' gradients, and the harmonics' values. Writes the means' gradients to `d_looks`.

    The coefficients begin at `rows`. Where nothing pulls, they or the direction may be broken.
    """
    slot, at = _reds(), i * COLUMNS + RED
    pulls = _pull(splats, d_splats, at), _pull(splats, d_splats, at + 1), _pull(splats, d_splats, at + 2)
    pulled = (pulls[0] != 0) | (pulls[1] != 0) | (pulls[2] != 0)
    d_basis = tl.zeros([BLOCK, _HARMONICS], tl.float32)
    for k in tl.static_range(3):
        pull = pulls[k][:, None]
        d_basis += pull * tl.load(rows[:, None] + slot + k, (pull != 0) & (slot < slots), 0.0)
    direction, nearness = direction_to(three(means + 3 * i), eye_of(pose_at(pose)))
    a, b, c = _factors(table, direction)
    d_a, d_b, d_c = d_basis * b * c, d_basis * a * c, d_basis * a * b
    d_direction = (
        tl.sum(d_a * _slope(table, 0, 0) + d_b * _slope(table, 1, 0) + d_c * _slope(table, 2, 0), 1),
        tl.sum(d_a * _slope(table, 0, 1) + d_b * _slope(table, 1, 1) + d_c * _slope(table, 2, 1), 1),
        tl.sum(d_a * _slope(table, 0, 2) + d_b * _slope(table, 1, 2) + d_c * _slope(table, 2, 2), 1),
    )
    d_look = direction_backward(direction, nearness, d_direction)
    for k in tl.static_range(3):
        tl.store(d_looks + 3 * i + k, tl.where(pulled, d_look[k], 0.0), real)
    return pulls, tl.where(pulled[:, None] & (slot < slots), a * b * c, 0.0)


@kernel()
def shade_backward(
    means: Pointer, colors: Pointer, slots: int, pose: Pointer, table: Pointer, count: int,
    splats: Pointer, d_splats: Pointer, d_looks: Pointer, d_colors: Pointer,
) -> None:  # fmt: skip
    """For harmonics in one tensor, all of which are in use."""
    i, real = rows_of(count, BLOCK)
    slot, row = _reds(), i * (slots + 3)
    pulls, basis = _gradients(means, colors + row + 3, slots, pose, table, i, real, splats, d_splats, d_looks)
    for k in tl.static_range(3):
        tl.store(d_colors + row + k, pulls[k] * SH_C0, real)
        tl.store(d_colors + row[:, None] + 3 + slot + k, pulls[k][:, None] * basis, real[:, None] & (slot < slots))


@kernel()
def shade_learn(
    means: Pointer, dc: Pointer, rest: Pointer, rest_width: int, slots: int, pose: Pointer, table: Pointer, count: int,
    splats: Pointer, d_splats: Pointer, d_looks: Pointer,
    first_dc: Pointer, first_rest: Pointer, second_dc: Pointer, second_rest: Pointer, settings: Pointer,
) -> None:  # fmt: skip
    """For stored harmonics. It must run before the means move."""
    i, real = rows_of(count, BLOCK)
    slot, row = _reds(), i * rest_width
    pulls, basis = _gradients(means, rest + row, slots, pose, table, i, real, splats, d_splats, d_looks)
    tl.debug_barrier()  # No coefficient may change before every thread has read it.
    for k in tl.static_range(3):
        update((dc, first_dc, second_dc), 3 * i + k, real, pulls[k] * SH_C0, settings, _DC)
    if slots > 0:
        reds, held = row[:, None] + slot, real[:, None] & (slot < rest_width)
        for k in tl.static_range(3):
            update((rest, first_rest, second_rest), reds + k, held, pulls[k][:, None] * basis, settings, _REST)
