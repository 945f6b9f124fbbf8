"""Reading a camera and a Gaussian out of arrays, in double precision, which costs scalar code nothing."""

import math

import numpy as np

from splat_core.kernels.lanes import Lanes, exp2, fma, lane, spread, where
from splat_core.kernels.launch import inlined
from splat_core.kernels.memory import load_first
from splat_core.render.arithmetic.projection import Camera, Gaussian
from splat_core.render.arithmetic.vectors import Vector

Array = np.ndarray
Arrays = tuple[Array, ...]
"""Those of a `Fields`, or of something in its shape."""
_LOG2_E = 1 / math.log(2)


@inlined
def three(array: Array, row: int, first: int) -> Vector:
    return array[row, first] * 1.0, array[row, first + 1] * 1.0, array[row, first + 2] * 1.0


@inlined
def camera_of(numbers: Array) -> Camera:
    """From the world-to-camera matrix's three rows, then (fx, fy, cx, cy), then (width, height, dilation, 0)."""
    return (
        (three(numbers, 0, 0), three(numbers, 1, 0), three(numbers, 2, 0)),
        (numbers[0, 3], numbers[1, 3], numbers[2, 3]),
        (numbers[3, 0], numbers[3, 1], numbers[3, 2], numbers[3, 3]),
        three(numbers, 4, 0),
    )


@inlined
def _exp(x: Lanes) -> Lanes:
    """Far cheaper than a call to the C library for each value."""
    power = x * _LOG2_E
    power = where(power > 126.0, 126.0, where(power < -126.0, -126.0, power))
    return fma(power, 0.0, exp2(power))  # NaN stays NaN.


@inlined
def gaussian_of(fields: Arrays, i: int, stored: bool) -> Gaussian:
    means, quats, scales, opacities = fields[:4]
    scale, opacity = three(scales, i, 0), opacities[i, 0] * 1.0
    if stored:
        grown = _exp(load_first(scales, 3 * i, 3))
        scale = lane(grown, 0) * 1.0, lane(grown, 1) * 1.0, lane(grown, 2) * 1.0
        opacity = 1.0 / (1.0 + lane(_exp(spread(-opacity)), 0))
    return three(means, i, 0), (quats[i, 0] * 1.0, *three(quats, i, 1)), scale, opacity
