"""Reading a camera and 16 Gaussians out of arrays."""

import math

import numpy as np

from splat_core.kernels.lanes import Lanes, exp2, fma, maximum, minimum
from splat_core.kernels.launch import inlined
from splat_core.kernels.memory import load_columns, load_first
from splat_core.render.arithmetic.projection import Camera, Gaussian

Array = np.ndarray
Arrays = tuple[Array, ...]
"""Those of a `Fields`, or of something in its shape."""
Form = tuple[bool, bool, bool, int, int]
"""A `Setup`'s antialiased, stored, shaded, skipped and slots."""
_LOG2_E = 1 / math.log(2)


@inlined
def camera_of(numbers: Array) -> Camera:
    """From the world-to-camera matrix's three rows, then (fx, fy, cx, cy), then (width, height, dilation, 0)."""
    right, down, forward, lens, size = numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]
    return (
        ((right[0], right[1], right[2]), (down[0], down[1], down[2]), (forward[0], forward[1], forward[2])),
        (right[3], down[3], forward[3]),
        (lens[0], lens[1], lens[2], lens[3]),
        (size[0], size[1], size[2]),
    )


@inlined
def _exp(x: Lanes) -> Lanes:
    power = minimum(126.0, maximum(-126.0, x * _LOG2_E))
    return fma(power, 0.0, exp2(power))  # NaN stays NaN.


@inlined
def gaussians_of(fields: Arrays, row: int, rows: int, stored: bool) -> Gaussian:
    mean, quat = load_columns(fields[0], row, rows, 0, 3)[:3], load_columns(fields[1], row, rows, 0, 4)[:4]
    scale, opacity = load_columns(fields[2], row, rows, 0, 3)[:3], load_first(fields[3], row, rows)
    if stored:
        scale, opacity = (_exp(scale[0]), _exp(scale[1]), _exp(scale[2])), 1.0 / (1.0 + _exp(-opacity))
    return mean, quat, scale, opacity
