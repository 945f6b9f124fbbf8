"""The photometric loss and its gradient in Triton: four one-dimensional passes, with a thread for each value."""

import torch
import triton.language as tl
from jaxtyping import Float
from torch import Tensor

from splat_core.kernels.gpu import Block, Pointer, kernel, programs_for
from splat_core.photometric.ssim import RADIUS, WINDOW, ssim_terms

_BLOCK = 128
_PEAK, _FALL = WINDOW[RADIUS], WINDOW[RADIUS + 1] / WINDOW[RADIUS]  # The window is _PEAK · _FALL ** offset².


def _places(width: int, height: int, block: tl.constexpr) -> tuple[Block, Block, Block, Block, Block]:
    """This program's values, whether each exists, their columns and rows, and the distance between two maps."""
    i, size = tl.program_id(0) * block + tl.arange(0, block), 3 * width * height
    return i, i < size, i % width, i // width % height, tl.cast(size, tl.int64)


def _blurred(centre: Pointer, real: Block, place: Block, side: int, stride: int) -> Block:
    total = tl.zeros(place.shape, tl.float32)
    for k in tl.static_range(-RADIUS, RADIUS + 1):
        near = real & (place + k >= 0) & (place + k < side)
        total += tl.load(centre + k * stride, near, 0.0) * (_PEAK * _FALL ** (k * k))
    return total


def _weight(weights: Pointer, weighted: int, i: Block, real: Block, pixels: int) -> Block:
    return tl.load(weights + i % pixels, real & (weighted != 0), 1.0)


@kernel()
def _moments_across(x: Pointer, y: Pointer, moments: Pointer, width: int, height: int, block: tl.constexpr) -> None:
    i, real, column, _row, size = _places(width, height, block)
    mean_x = tl.zeros([block], tl.float32)
    mean_y, squares, product = mean_x, mean_x, mean_x
    for k in tl.static_range(-RADIUS, RADIUS + 1):
        near, tap = real & (column + k >= 0) & (column + k < width), _PEAK * _FALL ** (k * k)
        a, b = tl.load(x + i + k, near, 0.0), tl.load(y + i + k, near, 0.0)
        mean_x, mean_y = mean_x + a * tap, mean_y + b * tap
        squares, product = squares + (a * a + b * b) * tap, product + a * b * tap
    tl.store(moments + i, mean_x, real)
    tl.store(moments + size + i, mean_y, real)
    tl.store(moments + 2 * size + i, squares, real)
    tl.store(moments + 3 * size + i, product, real)


@kernel()
def _similarity(
    x: Pointer, y: Pointer, weights: Pointer, moments: Pointer, slopes: Pointer, losses: Pointer,
    width: int, height: int, block: tl.constexpr, weighted: int, ssim_weight: float,
) -> None:  # fmt: skip
    """Writes each program's loss, and SSIM's three weighted derivatives."""
    i, real, _column, row, size = _places(width, height, block)
    terms = ssim_terms(
        _blurred(moments + i, real, row, height, width),
        _blurred(moments + size + i, real, row, height, width),
        _blurred(moments + 2 * size + i, real, row, height, width),
        _blurred(moments + 3 * size + i, real, row, height, width),
    )
    weight = _weight(weights, weighted, i, real, width * height)
    for k in tl.static_range(3):
        tl.store(slopes + k * size + i, weight * terms[k + 1], real)
    distance = tl.abs(tl.load(x + i, real, 0.0) - tl.load(y + i, real, 0.0))
    errors = weight * ((1 - ssim_weight) * distance + ssim_weight * (1 - terms[0]))
    tl.store(losses + tl.program_id(0), tl.sum(tl.where(real, errors, 0.0), 0))


@kernel()
def _slopes_across(slopes: Pointer, blurred: Pointer, width: int, height: int, block: tl.constexpr) -> None:
    i, real, column, _row, size = _places(width, height, block)
    for k in tl.static_range(3):
        tl.store(blurred + k * size + i, _blurred(slopes + k * size + i, real, column, width, 1), real)


@kernel()
def _gradient(
    x: Pointer, y: Pointer, weights: Pointer, blurred: Pointer, gradient: Pointer,
    width: int, height: int, block: tl.constexpr, weighted: int, ssim_weight: float,
) -> None:  # fmt: skip
    i, real, _column, row, size = _places(width, height, block)
    a, b = tl.load(x + i, real, 0.0), tl.load(y + i, real, 0.0)
    d_similarity = _blurred(blurred + i, real, row, height, width)
    d_similarity += 2 * a * _blurred(blurred + size + i, real, row, height, width)
    d_similarity += b * _blurred(blurred + 2 * size + i, real, row, height, width)
    d_distance = _weight(weights, weighted, i, real, width * height) * tl.where(a > b, 1.0, tl.where(a < b, -1.0, 0.0))
    tl.store(gradient + i, (1 - ssim_weight) * d_distance - ssim_weight * d_similarity, real)


def loss_and_gradient(
    x: Float[Tensor, "3 height width"],
    y: Float[Tensor, "3 height width"],
    weights: Float[Tensor, "height width"] | None,
    ssim_weight: float,
) -> tuple[Float[Tensor, ""], Float[Tensor, "3 height width"]]:
    """Summed over pixels and channels."""
    x, y, (_, height, width) = x.contiguous(), y.expand_as(x).contiguous(), x.shape
    programs, shape = programs_for(x.numel(), _BLOCK), (width, height, _BLOCK)
    settings = *shape, weights is not None, ssim_weight
    weights = x if weights is None else weights.float().expand(height, width).contiguous()
    moments, slopes = x.new_empty(4, *x.shape), x.new_empty(3, *x.shape)
    losses, gradient = x.new_empty(programs), torch.empty_like(x)
    _moments_across(programs, x, y, moments, *shape)
    _similarity(programs, x, y, weights, moments, slopes, losses, *settings)
    _slopes_across(programs, slopes, moments, *shape)
    _gradient(programs, x, y, weights, moments, gradient, *settings)
    return losses.sum(), gradient
