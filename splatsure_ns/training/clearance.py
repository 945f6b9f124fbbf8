"""Keeping Gaussians from reaching the cameras."""

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.view import View

# A standard deviation, over the distance to a camera. A wider one is smeared over the picture from the side.
_WIDEST = 1 / 6


@torch.no_grad()
def keep_off_camera(log_scales: Float[Tensor, "n 3"], means: Float[Tensor, "n 3"], view: View) -> None:
    """Shrinks, in place, each Gaussian that reaches the camera. Seen from nearby, one such veils the whole frame."""
    log_scales.clamp_(max=(means - view.position).norm(dim=1, keepdim=True).mul_(_WIDEST).clamp_min_(1e-6).log_())
