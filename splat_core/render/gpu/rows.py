"""Reading a camera and a block of Gaussians out of tensors, and Adam's way back in."""

import triton.language as tl

from splat_core.kernels.gpu import Block, Pointer
from splat_core.render.arithmetic.learning import ADAM_SETTINGS, adam
from splat_core.render.arithmetic.projection import Camera, Gaussian
from splat_core.render.arithmetic.vectors import Vector

Learned = tuple[Pointer, Pointer, Pointer]
"""A field and its two moments."""


def rows_of(count: int, block: tl.constexpr) -> tuple[Block, Block]:
    """This program's rows, and whether each is real. The others repeat the last, so that loads need no mask."""
    at = tl.program_id(0) * block + tl.arange(0, block)
    return tl.minimum(at, count - 1).to(tl.int64), at < count


def three(first: Pointer) -> Vector:
    return tl.load(first), tl.load(first + 1), tl.load(first + 2)


def pose_at(pose: Pointer) -> tuple[tuple[Vector, Vector, Vector], Vector]:
    return (three(pose), three(pose + 4), three(pose + 8)), (tl.load(pose + 3), tl.load(pose + 7), tl.load(pose + 11))


def camera_at(pose: Pointer, intrinsics: Pointer, width: int, height: int, dilation: float) -> Camera:
    rotation, translation = pose_at(pose)
    lens = tl.load(intrinsics), tl.load(intrinsics + 4), tl.load(intrinsics + 2), tl.load(intrinsics + 5)
    return rotation, translation, lens, (tl.cast(width, tl.float32), tl.cast(height, tl.float32), dilation)


def gaussians_at(
    means: Pointer, quats: Pointer, scales: Pointer, opacities: Pointer, i: Block, stored: int
) -> Gaussian:
    x, y, z = three(quats + 4 * i + 1)
    width, height, length = three(scales + 3 * i)
    opacity = tl.load(opacities + i)
    if stored:
        width, height, length, opacity = tl.exp(width), tl.exp(height), tl.exp(length), 1 / (1 + tl.exp(-opacity))
    return three(means + 3 * i), (tl.load(quats + 4 * i), x, y, z), (width, height, length), opacity


def update(field: Learned, at: Block, mask: Block, gradient: Block, settings: Pointer, number: tl.constexpr) -> None:
    """An Adam step for the field with this number."""
    values, firsts, seconds = field
    row = settings + number * ADAM_SETTINGS
    own = tl.load(row), tl.load(row + 1), tl.load(row + 2), tl.load(row + 3), tl.load(row + 4)
    value, first, second = (
        tl.load(values + at, mask, 0.0),
        tl.load(firsts + at, mask, 0.0),
        tl.load(seconds + at, mask, 0.0),
    )
    value, first, second = adam(value, first, second, gradient, own)
    tl.store(values + at, value, mask)
    tl.store(firsts + at, first, mask)
    tl.store(seconds + at, second, mask)
