"""What a render takes and gives, and the conventions that every backend follows (gsplat's)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from jaxtyping import Float, Int
from torch import Tensor

from splat_core.render.capacity import Capacity

NEAR_PLANE = 0.01
MIN_ALPHA = 1 / 255
LOG_MIN_ALPHA = math.log(MIN_ALPHA)
MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4
"""A pixel is finished at the first Gaussian that would leave less than this; that Gaussian is not drawn."""
MAX_SH_DEGREE = 3
WIDEST = 1 / 6
"""A standard deviation, over its distance from a camera. A wider Gaussian beside one is smeared over its picture."""


@dataclass(frozen=True)
class RenderOptions:
    antialiased: bool = False
    """Lower each opacity by as much as the dilation grew its footprint."""
    dilation: float = 0.3
    """Added to each projected variance, in px². PLY viewers use 0.3."""
    depth: bool = False
    absgrad: bool = False
    """Make `centre_gradients` sum each pixel's absolute gradient, so that opposite pulls do not cancel."""
    capacity: Capacity | None = None
    """Spares the Triton backend its one wait for the GPU. For training, which can spare a step."""


@dataclass(frozen=True)
class Footprints:
    """What densification needs to know of each Gaussian's place in the image."""

    radii: Int[Tensor, " n"]
    """Three dilated standard deviations in pixels, rounded up; 0 outside the view."""
    centre_gradients: Callable[[], Float[Tensor, "n 2"]]
    """After a backward pass, the gradient with respect to the projected centres, per pixel of movement."""


@dataclass(frozen=True)
class Rendering:
    color: Float[Tensor, "height width 3"]
    """Over black."""
    alpha: Float[Tensor, "height width 1"]
    depth: Float[Tensor, "height width 1"] | None = None
    """The mean z of what each pixel shows; 0 where it shows nothing."""
    footprints: Footprints | None = None

    def over(self, background: Float[Tensor, "3"]) -> Float[Tensor, "height width 3"]:
        # Broadcasting along planes is several times faster on a CPU than along a last axis of 3.
        color, alpha = self.color.permute(2, 0, 1), self.alpha.permute(2, 0, 1)
        return color.addcmul(1 - alpha, background[:, None, None]).permute(1, 2, 0)
