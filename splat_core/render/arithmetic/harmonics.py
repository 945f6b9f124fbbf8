"""View-dependent colour from spherical harmonics, and its gradient.

On the unit sphere every real harmonic up to degree 3 is a product of three linear functions of the direction.
So one table gives all the harmonics at once, a lane for each coefficient, and the product rule their derivatives.
"""

import math

import numpy as np
from jaxtyping import Float

from splat_core.gaussians import SH_C0
from splat_core.kernels.portable import Scalar, sqrt, where
from splat_core.render.arithmetic.vectors import Vector, dot, mix, scaled

_LARGEST_FLOAT = 3.4e38


def factor_table(slots: int) -> Float[np.ndarray, "3 4 slots"]:
    """By factor, then (x, y, z, 1), then coefficient: those past degree 0 in their stored order, then zeros."""
    x, y, z, one = np.eye(4)
    r3, r5 = math.sqrt(3), math.sqrt(5)
    # Each harmonic's sign, its squared norm times π, and its factors.
    harmonics = [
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
    table = np.pad(table.repeat(3, axis=0), [(0, slots - 3 * len(harmonics)), (0, 0), (0, 0)])
    return np.ascontiguousarray(table.transpose(1, 2, 0), dtype=np.float32)


def direction_to(mean: Vector, eye: Vector) -> tuple[Vector, Scalar]:
    """A unit vector, and one over the distance."""
    offset = mean[0] - eye[0], mean[1] - eye[1], mean[2] - eye[2]
    nearness = 1.0 / sqrt(dot(offset, offset))
    return scaled(nearness, offset), nearness


def direction_backward(direction: Vector, nearness: Scalar, d_direction: Vector) -> Vector:
    """The mean's gradient."""
    return mix(nearness, d_direction, -nearness * dot(d_direction, direction), direction)


def channel_of(dc: Scalar, higher: Scalar) -> Scalar:
    """From its degree-0 coefficient and the sum of its other terms. A broken one is black."""
    value = dc * SH_C0 + higher + 0.5
    return where((value > 0) & (value < _LARGEST_FLOAT), value, 0.0)


def channel_backward(value: Scalar, d_value: Scalar) -> Scalar:
    return where(value > 0, d_value, 0.0)
