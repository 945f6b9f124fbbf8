"""Keeping Gaussians from reaching the cameras."""

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.render.records import WIDEST
from splat_core.view import View


@torch.no_grad()
def keep_off_camera(log_scales: Float[Tensor, "n 3"], means: Float[Tensor, "n 3"], view: View) -> None:
    """Shrinks, in place, each Gaussian that reaches the camera. Seen from nearby, one such veils the whole frame."""
    log_scales.clamp_(max=(means - view.position).norm(dim=1, keepdim=True).mul_(WIDEST).clamp_min_(1e-6).log_())
