"""Front-to-back alpha compositing, and its gradient. One warp owns a tile, with its pixels in registers.

Each pass is compiled three times (surfels, with depth, plain), so that no variant pays for another.
"""

import math

import triton.language as tl

from splat_core.kernels.gpu import Block, Pointer, kernel
from splat_core.render.arithmetic.projection import Numbers
from splat_core.render.gpu.tiling import TILE
from splat_core.render.layout import (
    ABS_X,
    ABS_Y,
    BLUE,
    COLUMNS,
    CONIC_XX,
    CONIC_XY,
    CONIC_YY,
    DEPTH,
    GREEN,
    LOG_OPACITY,
    RED,
    TILT_X,
    TILT_Y,
    X,
    Y,
)
from splat_core.render.records import MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE

_WARP = 32
_UNROLLED = 8  # Splats between two looks at whether the tile is finished.
_LOG2_E = 1 / math.log(2)
_NEVER_SEEN = -1e30  # As a log opacity.


def _pixels(width: int, height: int) -> tuple[Block, Block, Block, Block]:
    """The centres of this tile's pixels, their places in a plane, and which are inside. A lane keeps one column."""
    columns, lane = (width + (TILE - 1)) // TILE, tl.arange(0, _WARP)[None, :]
    x = tl.program_id(0) % columns * TILE + lane % TILE
    y = (
        tl.program_id(0) // columns * TILE
        + tl.arange(0, TILE * TILE // _WARP)[:, None] * (_WARP // TILE)
        + lane // TILE
    )
    return x + 0.5, y + 0.5, y * width + x, (x < width) & (y < height)


def _route(starts: Pointer, tail: Pointer) -> tuple[Block, Block, Block, Block]:
    """This tile counts through its own list and then the tail: the first, the end of each, and the gap between."""
    own_end, tail_start = tl.load(starts + tl.program_id(0) + 1), tl.load(tail)
    return tl.load(starts + tl.program_id(0)), own_end, own_end + (tl.load(tail + 1) - tail_start), tail_start - own_end


def _owner(entries: Pointer, entry: Block, own_end: Block, end: Block, gap: Block) -> Block:
    """Past the end, the last one again."""
    entry = tl.minimum(entry, end - 1)
    return tl.load(entries + tl.where(entry < own_end, entry, entry + gap))


def _fetch(splats: Pointer, owner: Block) -> Numbers:
    """A row up to its box. The compiler drops the columns that a variant does not read."""
    row = splats + owner * COLUMNS
    return (
        tl.load(row), tl.load(row + 1), tl.load(row + 2), tl.load(row + 3), tl.load(row + 4), tl.load(row + 5),
        tl.load(row + 6), tl.load(row + 7), tl.load(row + 8), tl.load(row + 9), tl.load(row + 10), tl.load(row + 11),
    )  # fmt: skip


def _sample(splat: Numbers, peak: Block, dx: Block, dy: Block, tilted: tl.constexpr) -> tuple[Block, Block]:
    """Alpha, and for a surfel 1 / (1 + tilt·d). `peak` is the log opacity."""
    along_x = 0.5 * splat[CONIC_XX] * dx * dx
    along_y = dy * (splat[CONIC_XY] * _LOG2_E * dx + splat[CONIC_YY] * (0.5 * _LOG2_E) * dy)
    if tilted:
        stretch = 1 / (1 + splat[TILT_X] * dx + splat[TILT_Y] * dy)
        power = tl.where(stretch > 0, peak * _LOG2_E - (along_x * _LOG2_E + along_y) * stretch * stretch, _NEVER_SEEN)
    else:
        stretch, power = dx, (peak - along_x) * _LOG2_E - along_y
    alpha = tl.exp2(power)
    return tl.where(alpha >= MIN_ALPHA, tl.minimum(alpha, MAX_ALPHA), 0.0), stretch


def _blend(alpha: Block, light: Block) -> tuple[Block, Block]:
    """The splat's weight, and the transmittance behind it. Once that is too low, every weight is zero."""
    weight = alpha * light
    light -= weight
    return tl.where(light > MIN_TRANSMITTANCE, weight, 0.0), light


@kernel(warps=1)
def composite(
    splats: Pointer, entries: Pointer, starts: Pointer, tail: Pointer, stops: Pointer, image: Pointer,
    width: int, height: int, with_depth: tl.constexpr, tilted: tl.constexpr,
) -> None:  # fmt: skip
    """Writes the image's planes, and where each tile stopped."""
    x, y, at, inside = _pixels(width, height)
    entry, own_end, end, gap = _route(starts, tail)
    light = tl.where(inside, 1.0, 0.0)
    red = tl.zeros(light.shape, tl.float32)
    green, blue, cover, depth = red, red, red, red
    while (entry < end) & (tl.max(light) > MIN_TRANSMITTANCE):
        for k in tl.static_range(_UNROLLED):
            splat = _fetch(splats, _owner(entries, entry + k, own_end, end, gap))
            peak = tl.where(entry + k < end, splat[LOG_OPACITY], _NEVER_SEEN)
            weight, light = _blend(_sample(splat, peak, x - splat[X], y - splat[Y], tilted)[0], light)
            red, green, blue = red + weight * splat[RED], green + weight * splat[GREEN], blue + weight * splat[BLUE]
            cover += weight
            if with_depth:
                depth += weight * splat[DEPTH]
        entry += _UNROLLED
    tl.store(stops + tl.program_id(0), tl.minimum(entry, end))
    plane = tl.cast(width, tl.int64) * height
    tl.store(image + at, red, inside)
    tl.store(image + plane + at, green, inside)
    tl.store(image + 2 * plane + at, blue, inside)
    tl.store(image + 3 * plane + at, cover, inside)
    if with_depth:
        tl.store(image + 4 * plane + at, depth, inside)


def _total(values: Block) -> Block:
    """Within each lane first, which costs no shuffle."""
    return tl.sum(tl.sum(values, 0), 0)


def _channel(image: Pointer, d_image: Pointer, at: Block, inside: Block, remaining: Block) -> tuple[Block, Block]:
    """One plane's gradient, and `remaining` with that plane's part of the loss."""
    gradient = tl.load(d_image + at, inside, 0.0)
    return gradient, remaining + gradient * tl.load(image + at, inside, 0.0)


@kernel(warps=1)
def composite_backward(
    splats: Pointer, entries: Pointer, starts: Pointer, tail: Pointer, stops: Pointer, image: Pointer,
    d_image: Pointer, d_splats: Pointer, width: int, height: int, with_depth: tl.constexpr, tilted: tl.constexpr,
) -> None:  # fmt: skip
    """Also front to back, carrying the loss due to the splats not yet passed. One atomic row for each entry."""
    entry, own_end, _end, gap = _route(starts, tail)
    end = tl.load(stops + tl.program_id(0))
    if (entry < end) & (tl.load(tail + 2) == 0):  # A picture that lacks splats gives no gradient.
        x, y, at, inside = _pixels(width, height)
        plane, column = tl.cast(width, tl.int64) * height, tl.arange(0, _WARP)
        light = tl.where(inside, 1.0, 0.0)
        d_red, remaining = _channel(image, d_image, at, inside, tl.zeros(light.shape, tl.float32))
        d_green, remaining = _channel(image, d_image, plane + at, inside, remaining)
        d_blue, remaining = _channel(image, d_image, 2 * plane + at, inside, remaining)
        d_cover, remaining = _channel(image, d_image, 3 * plane + at, inside, remaining)
        if with_depth:
            d_depth, remaining = _channel(image, d_image, 4 * plane + at, inside, remaining)
        owner, coming = _owner(entries, entry, own_end, end, gap), _owner(entries, entry + 1, own_end, end, gap)
        # Rows are read a step ahead, to hide the latency. A loop carries them as separate values.
        s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11 = _fetch(splats, owner)
        while entry < end:
            splat = s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11
            s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11 = _fetch(splats, coming)
            later = _owner(entries, entry + 2, own_end, end, gap)
            dx, dy, xx, xy, yy = x - splat[X], y - splat[Y], splat[CONIC_XX], splat[CONIC_XY], splat[CONIC_YY]
            alpha, stretch = _sample(splat, splat[LOG_OPACITY], dx, dy, tilted)
            weight, light = _blend(alpha, light)
            worth = d_cover + splat[RED] * d_red + splat[GREEN] * d_green + splat[BLUE] * d_blue
            if with_depth:
                worth += splat[DEPTH] * d_depth
            own = weight * worth
            remaining -= own
            counts = (weight > 0) & (alpha < MAX_ALPHA)
            pull = tl.where(counts, own - tl.fdiv(remaining * alpha, 1 - alpha), 0.0)

            row = tl.where(column == LOG_OPACITY, _total(pull), 0.0)
            if tilted:
                stretch = tl.where(counts, stretch, 0.0)
                pull *= stretch * stretch
                d_stretch = pull * stretch * (dx * (xx * dx + xy * dy) + dy * (xy * dx + yy * dy))
                row = tl.where(column == TILT_X, _total(d_stretch * dx), row)
                row = tl.where(column == TILT_Y, _total(d_stretch * dy), row)
            pull_y = pull * dy
            # A lane's pixels share their dx, so it multiplies their sums.
            lane_pull_x, lane_pull_y = tl.sum(pull, 0, keep_dims=True) * dx, tl.sum(pull_y, 0, keep_dims=True)
            if not tilted:
                sum_x, sum_y = _total(lane_pull_x), _total(lane_pull_y)
                row = tl.where(column == X, xx * sum_x + xy * sum_y, row)
                row = tl.where(column == Y, xy * sum_x + yy * sum_y, row)
                row = tl.where(column == ABS_X, _total(tl.abs(pull * (xx * dx) + pull_y * xy)), row)
                row = tl.where(column == ABS_Y, _total(tl.abs(pull * (xy * dx) + pull_y * yy)), row)
            row = tl.where(column == CONIC_XX, -0.5 * _total(lane_pull_x * dx), row)
            row = tl.where(column == CONIC_XY, -_total(lane_pull_y * dx), row)
            row = tl.where(column == CONIC_YY, -0.5 * _total(pull_y * dy), row)
            row = tl.where(column == RED, _total(weight * d_red), row)
            row = tl.where(column == GREEN, _total(weight * d_green), row)
            row = tl.where(column == BLUE, _total(weight * d_blue), row)
            if with_depth:
                row = tl.where(column == DEPTH, _total(weight * d_depth), row)
            tl.atomic_add(d_splats + owner * COLUMNS + column, row, (column < COLUMNS) & (row != 0), sem="relaxed")
            owner, coming, entry = coming, later, entry + 1
