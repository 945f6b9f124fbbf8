"""Three-vectors as tuples, which Numba keeps in registers."""

from typing import TypeAlias

import numpy as np

from splat_core.kernels.launch import inlined

Vector: TypeAlias = tuple[float, float, float]


@inlined
def row(array: np.ndarray, index: int) -> Vector:
    """In double precision, which costs scalar code nothing."""
    return array[index, 0] * 1.0, array[index, 1] * 1.0, array[index, 2] * 1.0


@inlined
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def product(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inlined
def mix(s: float, a: Vector, t: float, b: Vector) -> Vector:
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@inlined
def apply(rows: tuple[Vector, Vector, Vector], a: Vector) -> Vector:
    return dot(rows[0], a), dot(rows[1], a), dot(rows[2], a)


@inlined
def apply_transposed(rows: tuple[Vector, Vector, Vector], a: Vector) -> Vector:
    return mix(1.0, mix(a[0], rows[0], a[1], rows[1]), a[2], rows[2])


@inlined
def quaternion_axes(w: float, v: Vector) -> tuple[Vector, Vector, Vector]:
    """The columns of the rotation matrix of the quaternion (w, v), which need not be a unit one."""
    x, y, z = v
    s = 2.0 / (w * w + dot(v, v))
    return (
        (1 - s * (y * y + z * z), s * (x * y + w * z), s * (x * z - w * y)),
        (s * (x * y - w * z), 1 - s * (x * x + z * z), s * (y * z + w * x)),
        (s * (x * z + w * y), s * (y * z - w * x), 1 - s * (x * x + y * y)),
    )
