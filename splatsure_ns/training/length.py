"""How many steps, Gaussians and harmonics a capture's photos can support. Any more only learn the photos by heart."""

import math
from collections.abc import Sequence

from splat_core.images.resampling import Size
from splat_core.render.records import MAX_SH_DEGREE

MOST_GAUSSIANS, _MOST_STEPS = 5_000_000, 30_000
_FEWEST_STEPS, _FEWEST_GAUSSIANS = 600, 10_000
_STEPS_AT_A_MEGAPIXEL = 2000
_GROWTH = 2 / 3  # Under 1, since further photos mostly show the same things again.
_LEAST_VISITS = 10
_PIXELS_PER_GAUSSIAN = 3
_PHOTOS_PER_HARMONIC = 8


def useful_steps(sizes: Sequence[Size]) -> int:
    by_pixels = _STEPS_AT_A_MEGAPIXEL * (_pixels(sizes) / 1e6) ** _GROWTH
    return 100 * round(max(by_pixels, _LEAST_VISITS * len(sizes), _FEWEST_STEPS) / 100)


def suited_steps(sizes: Sequence[Size]) -> int:
    return min(useful_steps(sizes), _MOST_STEPS)


def supported_gaussians(sizes: Sequence[Size]) -> int:
    return _pixels(sizes) // _PIXELS_PER_GAUSSIAN


def suited_budget(sizes: Sequence[Size]) -> int:
    return min(max(supported_gaussians(sizes), _FEWEST_GAUSSIANS), MOST_GAUSSIANS)


def suited_sh_degree(photos: int) -> int:
    """Degree d has (d + 1)² coefficients, and only some of the photos see any one Gaussian."""
    return min(max(math.isqrt(photos // _PHOTOS_PER_HARMONIC) - 1, 1), MAX_SH_DEGREE)


def _pixels(sizes: Sequence[Size]) -> int:
    return sum(width * height for width, height in sizes)
