"""The structural similarity of Wang et al. (2004): its window, and its formula with the derivatives."""

import math
from typing import Any

RADIUS = 5
_BELL = [math.exp(-(offset**2) / (2 * 1.5**2)) for offset in range(-RADIUS, RADIUS + 1)]
WINDOW = tuple(value / sum(_BELL) for value in _BELL)
_C1, _C2 = 0.01**2, 0.03**2


def ssim_terms(mean_x: Any, mean_y: Any, squares: Any, product: Any) -> tuple[Any, Any, Any, Any]:
    """From the local means of x, y, x² + y² and xy: SSIM, and its derivatives by the first, third and fourth.

    Plain arithmetic, so that tensors and both devices' kernels share it.
    """
    cross, energy = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
    brightness, structure = cross * 2.0 + _C1, (product - cross) * 2.0 + _C2
    brightness_norm, structure_norm = energy + _C1, squares - energy + _C2
    inverse = 1.0 / (brightness_norm * structure_norm)
    value = brightness * structure * inverse
    share = value * inverse
    d_mean = mean_y * (structure - brightness) * inverse + mean_x * share * (brightness_norm - structure_norm)
    return value, d_mean * 2.0, share * brightness_norm * -1.0, brightness * inverse * 2.0
