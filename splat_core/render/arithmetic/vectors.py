"""Three-vectors as tuples, which both compilers keep in registers."""

from typing import TypeAlias

from splat_core.kernels.portable import Scalar

Vector: TypeAlias = tuple[Scalar, Scalar, Scalar]
Matrix: TypeAlias = tuple[Vector, Vector, Vector]
Quaternion: TypeAlias = tuple[Scalar, Scalar, Scalar, Scalar]


def dot(a: Vector, b: Vector) -> Scalar:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def product(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


def add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def scaled(s: Scalar, a: Vector) -> Vector:
    return s * a[0], s * a[1], s * a[2]


def mix(s: Scalar, a: Vector, t: Scalar, b: Vector) -> Vector:
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


def apply(rows: Matrix, a: Vector) -> Vector:
    return dot(rows[0], a), dot(rows[1], a), dot(rows[2], a)


def apply_transposed(rows: Matrix, a: Vector) -> Vector:
    return add(mix(a[0], rows[0], a[1], rows[1]), scaled(a[2], rows[2]))


def quaternion_axes(quat: Quaternion) -> Matrix:
    """The columns of its rotation matrix. It need not be a unit one."""
    w, x, y, z = quat
    s = 2.0 / (w * w + x * x + y * y + z * z)
    return (
        (1 - s * (y * y + z * z), s * (x * y + w * z), s * (x * z - w * y)),
        (s * (x * y - w * z), 1 - s * (x * x + z * z), s * (y * z + w * x)),
        (s * (x * z + w * y), s * (y * z - w * x), 1 - s * (x * x + y * y)),
    )
