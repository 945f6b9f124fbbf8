"""What a training step does with a Gaussian's gradients."""

from typing import TypeAlias

from splat_core.kernels.portable import Scalar, absolute, maximum, sqrt, where
from splat_core.render.arithmetic.vectors import Vector

AdamSettings: TypeAlias = tuple[Scalar, Scalar, Scalar, Scalar, Scalar]
"""The rate over 1 − β₁ᵗ; 1 / √(1 − β₂ᵗ); 1 − β₁; 1 − β₂; and ε."""
ADAM_SETTINGS = 5
_LARGEST_GRADIENT = 1e19  # Its square is still finite.


def adam(value: Scalar, first: Scalar, second: Scalar, gradient: Scalar, settings: AdamSettings) -> Vector:
    """The new value and moments. A broken gradient counts as zero: one NaN in a moment would stay there for good."""
    rate, correction, first_share, second_share, epsilon = settings
    gradient = where(absolute(gradient) < _LARGEST_GRADIENT, gradient, 0.0)
    first = first + (gradient - first) * first_share
    second = second + (gradient * gradient - second) * second_share
    return value - first * rate / (sqrt(second) * correction + epsilon), first, second


def observed(statistics: Vector, radius: Scalar, d_x: Scalar, d_y: Scalar, frame: Vector) -> Vector:
    """Densification's sum of gradients, count of views and largest size, after one more view.

    `frame` is the image's width, height and longer side. The gradient is that with the image spanning -1 to 1.
    """
    across, down = d_x * (0.5 * frame[0]), d_y * (0.5 * frame[1])
    gradient_sum = statistics[0] + sqrt(across * across + down * down)
    return gradient_sum, statistics[1] + where(radius > 0, 1.0, 0.0), maximum(statistics[2], radius / frame[2])
