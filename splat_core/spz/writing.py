"""Writing version 3: the last that needs only gzip to read."""

import gzip
import math
import struct
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int, UInt8

from splat_core.gaussians import Gaussians

MAGIC, _VERSION = b"NGSP", 3
HEADER = struct.Struct("<4sIIBBBB")
"""The magic, version, count, harmonic degree, fractional bits, flags and, from version 4, the number of streams."""
GZIP_STAMP = 0x48530001
"""Marks our files. SPZ has no field for that, and no reader looks at the time in the gzip header. It is in 2008."""
GZIP_HAS_COMMENT, GZIP_HEADER_BYTES = 0x10, 10
_MOST_BITS = 12  # After the point, of 24. That leaves this range:
_FARTHEST = 2047.0
_DISTANT = 256.0
_STEPS_PER_SIZE = 8  # Of the grid of positions, across one of the smaller Gaussians.
_SMALLER = 0.1  # That quantile of their longest axes.
COLOR_SCALE = 0.15
_HARMONIC_STEPS = np.array([8] * 3 + [16] * 12, np.float32)[:, None]  # In 1/128: the format's own defaults.
_GZIP_LEVEL = 4  # The usual 6 takes three or four times as long, to save a few percent at most.
_CURVE_BITS = 16


def encode_spz(gaussians: Gaussians, antialiased: bool, comments: Sequence[str] = ()) -> bytes:
    """The scene must lie around the origin, some units wide: sizes are stored from e^-10 to e^6. Order is not kept."""
    means, quats, scales, opacities, colors = (field.float().numpy() for field in vars(gaussians).values())
    step = max(np.quantile(scales.max(1), _SMALLER) / _STEPS_PER_SIZE, 2.0**-_MOST_BITS)
    bits, shrink = max(0, math.ceil(-math.log2(step))), _shrinking(means)
    fixed = np.rint(means * shrink * 2**bits).astype("<i4", order="C")
    harmonic_steps = _HARMONIC_STEPS[: colors.shape[1] - 1]
    sections = [
        fixed.view(np.uint8).reshape(-1, 3, 4)[..., :3],
        _bytes(255 * opacities),
        _bytes(255 * (COLOR_SCALE * colors[:, 0] + 0.5)),
        _bytes(16 * (np.log(np.maximum(scales * shrink, 1e-20)) + 10)),
        _smallest_three(quats),
        _bytes(128 + harmonic_steps * np.rint(colors[:, 1:] * (128 / harmonic_steps))),
    ]
    order = _along_curve(fixed)
    header = HEADER.pack(MAGIC, _VERSION, len(means), gaussians.sh_degree, bits, antialiased, 0)
    content = b"".join([header, *(part[order].tobytes() for part in sections)])
    packed = bytearray(gzip.compress(content, _GZIP_LEVEL, mtime=GZIP_STAMP))
    packed[3] = GZIP_HAS_COMMENT  # Python writes none itself.
    packed[GZIP_HEADER_BYTES:GZIP_HEADER_BYTES] = "\n".join(comments).encode("ascii") + b"\0"
    return bytes(packed)


def _shrinking(means: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 1"]:
    """Brings what is out of range towards the origin. From there, a sky that is nearer and smaller looks the same."""
    distances = np.linalg.norm(means.astype(float), axis=1, keepdims=True).clip(_DISTANT)
    return np.maximum(min(1, _FARTHEST / distances.max()), _DISTANT / distances).astype(np.float32)


def _bytes(values: Float[np.ndarray, "*shape"]) -> UInt8[np.ndarray, "*shape"]:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def _smallest_three(quats: Float[np.ndarray, "n 4"]) -> Int[np.ndarray, " n"]:
    """From the top bit: which of x, y, z and w is largest, then a sign and nine bits for each of the others."""
    xyzw = np.roll(quats, -1, axis=1)
    largest = np.abs(xyzw).argmax(1)[:, None]
    xyzw = xyzw * np.sign(np.take_along_axis(xyzw, largest, 1)) / np.linalg.norm(xyzw, axis=1, keepdims=True)
    others = xyzw[np.arange(4) != largest].reshape(-1, 3)
    codes = np.rint(np.abs(others) * (511 * math.sqrt(2))).astype(np.int64) + 512 * (others < 0)
    return ((largest[:, 0] << 30) + (codes << [20, 10, 0]).sum(1)).astype("<u4")


def _along_curve(fixed: Int[np.ndarray, "n 3"]) -> Int[np.ndarray, " n"]:
    """Morton's order. Neighbours are alike, which gzip can use only if they are near in the file too."""
    cells = (fixed + 2**23) >> (24 - _CURVE_BITS)
    numbers = np.arange(2**_CURVE_BITS)
    spread = np.sum([(numbers >> bit & 1) << 3 * bit for bit in range(_CURVE_BITS)], axis=0)
    return (spread[cells] << [0, 1, 2]).sum(1).argsort(kind="stable")
