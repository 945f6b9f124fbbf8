"""The photometric loss and its gradient as one CPU kernel, streaming rows through buffers that stay in cache."""

import numpy as np
import torch
from jaxtyping import Float
from numba import prange
from torch import Tensor

from splat_core.kernels.lanes import LANES, Lanes, absolute, fma, lane, spread, totals, where
from splat_core.kernels.launch import inlined, kernel, share, subroutine, workers
from splat_core.kernels.memory import load, load_first, store, store_first
from splat_core.photometric.ssim import RADIUS, WINDOW, ssim_terms

Array = np.ndarray
_TAPS = np.array(WINDOW, dtype=np.float32)
_RING = 2 * RADIUS + 1  # Rows kept of each map. They are stored twice over, so that a window never wraps around.
_MAPS = 7  # Four local means, then three derivatives.
_terms = inlined(ssim_terms)


@subroutine
def _aligned_zeros(count: int) -> Array:
    """Starting on a cache line; Numba's own arrays may not, and then every vector straddles two."""
    spare = np.zeros(count + LANES, np.float32)
    start = -(np.int64(spare.ctypes.data) // 4) % LANES
    return spare[start : start + count]


@inlined
def _blurred(values: Array, centre: int, step: int) -> Lanes:
    """The window is symmetric, which halves the chain of multiply-adds."""
    total = load(values, centre) * _TAPS[RADIUS]
    for offset in range(1, RADIUS + 1):
        pair = load(values, centre - offset * step) + load(values, centre + offset * step)
        total = fma(pair, _TAPS[RADIUS + offset], total)
    return total


@subroutine
def _blur_across(lines: Array, rings: Array, maps: range, y: int) -> None:
    """A line has a vector of zeros at each end, for the window to overhang."""
    padded = rings.shape[2]
    for index in maps:
        row = (index * 2 * _RING + y % _RING) * padded
        for x in range(0, padded, LANES):
            total = _blurred(lines, index * lines.shape[1] + LANES + x, 1)
            store(rings, row + x, total)
            store(rings, row + _RING * padded + x, total)


@inlined
def _blur_down(rings: Array, index: int, y: int, x: int) -> Lanes:
    padded = rings.shape[2]
    return _blurred(rings, (index * 2 * _RING + (y - RADIUS) % _RING + RADIUS) * padded + x, padded)


@inlined
def _pixels(plane: Array, y: int, x: int) -> Lanes:
    """Zero outside the image."""
    height, width = plane.shape
    return load_first(plane, y * width + x, width - x) if 0 <= y < height else spread(0.0)


@subroutine
def _band(start: int, stop: int, a: Array, b: Array, weights: Array, ssim_weight: float, gradient: Array) -> float:
    """One channel's rows from `start` to `stop`. Each stage trails the one before by the window's radius."""
    width = a.shape[1]
    padded = (width + LANES - 1) // LANES * LANES
    line = padded + 2 * LANES
    lines, rings = (
        _aligned_zeros(_MAPS * line).reshape(_MAPS, line),
        _aligned_zeros(_MAPS * 2 * _RING * padded).reshape(_MAPS, 2 * _RING, padded),
    )
    loss = 0.0
    for y in range(start - RADIUS * 3, stop + RADIUS):
        for x in range(0, width, LANES):
            p, q = _pixels(a, y + RADIUS, x), _pixels(b, y + RADIUS, x)
            store(lines, LANES + x, p)
            store(lines, line + LANES + x, q)
            store(lines, 2 * line + LANES + x, fma(p, p, q * q))
            store(lines, 3 * line + LANES + x, p * q)
        _blur_across(lines, rings, range(4), y + RADIUS)
        if y < start - RADIUS:
            continue

        dissimilarity = distance = spread(0.0)
        for x in range(0, width, LANES):
            mean_a, mean_b = _blur_down(rings, 0, y, x), _blur_down(rings, 1, y, x)
            value, d_mean, d_squares, d_product = _terms(
                mean_a, mean_b, _blur_down(rings, 2, y, x), _blur_down(rings, 3, y, x)
            )
            weight = _pixels(weights, y, x)
            dissimilarity = fma(weight, 1.0 - value, dissimilarity)
            store(lines, 4 * line + LANES + x, weight * d_mean)
            store(lines, 5 * line + LANES + x, weight * d_squares)
            store(lines, 6 * line + LANES + x, weight * d_product)
        _blur_across(lines, rings, range(4, _MAPS), y)
        if start <= y < stop:
            loss += ssim_weight * lane(totals((dissimilarity,)), 0)
        done = y - RADIUS
        if done < start:
            continue

        for x in range(0, width, LANES):
            p, q, weight = _pixels(a, done, x), _pixels(b, done, x), _pixels(weights, done, x)
            d_similarity = fma(p * 2.0, _blur_down(rings, 5, done, x), _blur_down(rings, 4, done, x))
            d_similarity = fma(q, _blur_down(rings, 6, done, x), d_similarity)
            distance = fma(weight, absolute(p - q), distance)
            d_distance = where(p > q, weight, where(p < q, 0.0 - weight, 0.0))
            store_first(
                gradient, done * width + x, width - x, d_distance * (1 - ssim_weight) - d_similarity * ssim_weight
            )
        loss += (1 - ssim_weight) * lane(totals((distance,)), 0)
    return loss


@kernel(parallel=True)
def _all_bands(x: Array, y: Array, weights: Array, ssim_weight: float, gradient: Array, losses: Array) -> None:
    for worker in prange(len(losses)):
        start, stop = share(len(weights), worker, len(losses))
        for channel in range(3):
            losses[worker] += _band(start, stop, x[channel], y[channel], weights, ssim_weight, gradient[channel])


def loss_and_gradient(
    x: Float[Tensor, "3 height width"],
    y: Float[Tensor, "3 height width"],
    weights: Float[Tensor, "height width"] | None,
    ssim_weight: float,
) -> tuple[Float[Tensor, ""], Float[Tensor, "3 height width"]]:
    """Summed over pixels and channels."""
    weights = torch.ones(x.shape[1:]) if weights is None else weights.contiguous()
    gradient, losses = torch.empty(x.shape), torch.zeros(workers(), dtype=torch.double)
    _all_bands(x.contiguous(), y.contiguous(), weights, float(ssim_weight), gradient, losses)
    return losses.sum().float(), gradient
