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
_RING = 2 * RADIUS + 1  # Rows kept of each of SSIM's three derivatives.
_terms = inlined(ssim_terms)


@subroutine
def _aligned_zeros(count: int) -> Array:
    """Starting on a cache line; Numba's own arrays may not, and then every vector straddles two."""
    spare = np.zeros(count + LANES, np.float32)
    start = -(np.int64(spare.ctypes.data) // 4) % LANES
    return spare[start : start + count]


@inlined
def _pixels(plane: Array, y: int, x: int) -> Lanes:
    """Zero outside the image."""
    height, width = plane.shape
    return load_first(plane, y * width + x, width - x) if 0 <= y < height else spread(0.0)


@inlined
def _moments_down(a: Array, b: Array, y: int, x: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """From the images themselves: two planes are less to fetch than four maps. The window is symmetric."""
    p, q, tap = _pixels(a, y, x), _pixels(b, y, x), _TAPS[RADIUS]
    mean_a, mean_b, squares, product = p * tap, q * tap, fma(p, p, q * q) * tap, p * q * tap
    for offset in range(1, RADIUS + 1):
        p, q, tap = _pixels(a, y - offset, x), _pixels(b, y - offset, x), _TAPS[RADIUS + offset]
        r, s = _pixels(a, y + offset, x), _pixels(b, y + offset, x)
        mean_a, mean_b = fma(p + r, tap, mean_a), fma(q + s, tap, mean_b)
        squares = fma(fma(p, p, fma(q, q, fma(r, r, s * s))), tap, squares)
        product = fma(fma(p, q, r * s), tap, product)
    return mean_a, mean_b, squares, product


@inlined
def _across(lines: Array, index: int, x: int) -> Lanes:
    """A line has a vector of zeros at each end, for the window to overhang."""
    centre = index * lines.shape[1] + LANES + x
    total = load(lines, centre) * _TAPS[RADIUS]
    for offset in range(1, RADIUS + 1):
        total = fma(load(lines, centre - offset) + load(lines, centre + offset), _TAPS[RADIUS + offset], total)
    return total


@inlined
def _ring_row(ring: Array, y: int) -> int:
    return y % _RING * ring.shape[1]


@inlined
def _ring_down(ring: Array, y: int, x: int) -> Lanes:
    total = load(ring, _ring_row(ring, y) + x) * _TAPS[RADIUS]
    for offset in range(1, RADIUS + 1):
        pair = load(ring, _ring_row(ring, y - offset) + x) + load(ring, _ring_row(ring, y + offset) + x)
        total = fma(pair, _TAPS[RADIUS + offset], total)
    return total


@subroutine
def _band(start: int, stop: int, a: Array, b: Array, weights: Array, ssim_weight: float, gradient: Array) -> float:
    """One channel's rows from `start` to `stop`. The gradient trails the similarity by the window's radius."""
    width = a.shape[1]
    line = (width + LANES - 1) // LANES * LANES + 2 * LANES
    lines, ring = _aligned_zeros(4 * line).reshape(4, line), _aligned_zeros(_RING * 3 * line).reshape(_RING, 3 * line)
    loss = 0.0
    for y in range(start - RADIUS, stop + RADIUS):
        for x in range(0, width, LANES):
            moments = _moments_down(a, b, y, x)
            for index in range(4):
                store(lines, index * line + LANES + x, moments[index])
        dissimilarity = distance = spread(0.0)
        for x in range(0, width, LANES):
            terms = _terms(_across(lines, 0, x), _across(lines, 1, x), _across(lines, 2, x), _across(lines, 3, x))
            weight = _pixels(weights, y, x)
            dissimilarity = fma(weight, 1.0 - terms[0], dissimilarity)
            for index in range(3):
                store(ring, _ring_row(ring, y) + index * line + x, weight * terms[index + 1])
        if start <= y < stop:
            loss += ssim_weight * lane(totals((dissimilarity,)), 0)
        done = y - RADIUS
        if done < start:
            continue

        for index in range(3):
            for x in range(0, width, LANES):
                store(lines, index * line + LANES + x, _ring_down(ring, done, index * line + x))
        for x in range(0, width, LANES):
            p, q, weight = _pixels(a, done, x), _pixels(b, done, x), _pixels(weights, done, x)
            d_similarity = fma(q, _across(lines, 2, x), fma(p * 2.0, _across(lines, 1, x), _across(lines, 0, x)))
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
