"""How one splat meets the 4x4 pixel blocks of a tile. The forward and backward passes share every decision here."""

import math
from typing import Any, NamedTuple

import numpy as np

from splat_core.kernels.lanes import LANES, Lanes, bits, exp2, fma, lane, minimum, spread, where
from splat_core.kernels.launch import inlined
from splat_core.kernels.memory import load
from splat_core.render import layout as col
from splat_core.render.cpu.tiling import BLOCK, TILE
from splat_core.render.records import MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE

_ACROSS = TILE // BLOCK
BLOCKS = _ACROSS * _ACROSS
_LOG2_E = np.float32(1 / math.log(2))
_LOG2_MIN_ALPHA = np.float32(math.log2(MIN_ALPHA))

_ROWS, _COLUMNS = np.mgrid[:TILE, :TILE].reshape(2, _ACROSS, BLOCK, _ACROSS, BLOCK).swapaxes(2, 3).reshape(2, -1, LANES)
PIXEL_X, PIXEL_Y = (_COLUMNS + 0.5).astype(np.float32), (_ROWS + 0.5).astype(np.float32)
_BLOCK_X, _BLOCK_Y = PIXEL_X.mean(1), PIXEL_Y.mean(1)
_HALF_BLOCK = np.float32((BLOCK - 1) / 2)


class Shape(NamedTuple):
    """A splat in tile coordinates: log₂ alpha = peak + (xx·dx² + xy·dx·dy + yy·dy²) / (1 + tilt·d)²."""

    x: Any
    y: Any
    xx: Any
    xy: Any
    yy: Any
    peak: Any
    tilt_x: Any
    tilt_y: Any


@inlined
def place(x: int, y: int) -> int:
    """Where a pixel of the tile lies in a plane."""
    return ((y >> 2) * _ACROSS + (x >> 2)) * LANES + (y & 3) * BLOCK + (x & 3)


@inlined
def inside_image(block: int, width: int, height: int) -> Lanes:
    """1 for the block's pixels within the tile's first `width` columns and `height` rows, 0 for the others."""
    return where((load(PIXEL_X, block * LANES) < width) & (load(PIXEL_Y, block * LANES) < height), 1.0, 0.0)


@inlined
def shape_of(splat: Lanes, left: int, top: int) -> Shape:
    half = np.float32(-0.5) * _LOG2_E
    return Shape(
        lane(splat, col.X) - np.float32(left),
        lane(splat, col.Y) - np.float32(top),
        half * lane(splat, col.CONIC_XX),
        -_LOG2_E * lane(splat, col.CONIC_XY),
        half * lane(splat, col.CONIC_YY),
        _LOG2_E * lane(splat, col.LOG_OPACITY),
        lane(splat, col.TILT_X),
        lane(splat, col.TILT_Y),
    )


@inlined
def _falloff(shape: Shape, dx: Lanes, dy: Lanes) -> Lanes:
    return fma(dx, fma(dx, shape.xx, dy * shape.xy), dy * dy * shape.yy)


@inlined
def blocks_reached(splat: Lanes, shape: Shape, left: int, top: int, tilted: bool) -> int:
    """A bit for each block that the splat may colour."""
    # By the triangle inequality in the splat's own metric, a block's centre lies within this of the splat's.
    block_radius = _HALF_BLOCK * np.sqrt(abs(shape.xy) - shape.xx - shape.yy)
    reach = np.sqrt(abs(shape.peak - _LOG2_MIN_ALPHA)) + block_radius
    floor = np.float32(-np.inf) if tilted else -reach * reach
    reached = 0
    for first in range(0, BLOCKS, LANES):
        x, y = load(_BLOCK_X, first), load(_BLOCK_Y, first)
        # A block centred at c holds the pixels c - 2 to c + 1.
        in_box = (x + (left + 2) > lane(splat, col.LEFT)) & (x + (left - 3) < lane(splat, col.RIGHT))
        in_box = in_box & (y + (top + 2) > lane(splat, col.TOP)) & (y + (top - 3) < lane(splat, col.BOTTOM))
        reached |= bits(in_box & (_falloff(shape, x - shape.x, y - shape.y) > floor)) << first
    return reached


@inlined
def sample(shape: Shape, offset: int, tilted: bool) -> Any:
    """At one block: the offsets from the centre, 1 / (1 + tilt·d), and alpha."""
    dx, dy = load(PIXEL_X, offset) - shape.x, load(PIXEL_Y, offset) - shape.y
    falloff, stretch = _falloff(shape, dx, dy), spread(1.0)
    if tilted:
        stretch = 1.0 / fma(dx, shape.tilt_x, fma(dy, shape.tilt_y, 1.0))
        falloff = where(stretch > 0.0, falloff * stretch * stretch, -np.inf)
    power = falloff + shape.peak
    return dx, dy, stretch, where(power > _LOG2_MIN_ALPHA, minimum(exp2(power), MAX_ALPHA), 0.0)


@inlined
def blend(alpha: Lanes, transmittance: Lanes) -> Any:
    """The splat's weight, the transmittance behind it (0 once a pixel is finished), and which pixels go on."""
    behind = transmittance * (1.0 - alpha)
    going = behind > MIN_TRANSMITTANCE
    return where(going, alpha * transmittance, 0.0), where(going, behind, 0.0), going
