"""The photometric loss and its gradient in torch operations, for a GPU without Triton."""

import functools

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.photometric.ssim import RADIUS, WINDOW, ssim_terms

Planes = Float[Tensor, "3 height width"]


@functools.cache
def _window(device: torch.device, channels: int) -> Float[Tensor, "channels 1 1 taps"]:
    return torch.tensor(WINDOW, device=device).repeat(channels, 1, 1, 1)


def _blur(maps: Float[Tensor, "maps 3 height width"]) -> Float[Tensor, "maps 3 height width"]:
    window = _window(maps.device, 3)
    maps = maps.contiguous()  # With the channels last it would go to cuDNN, whose TF32 is too coarse for a variance.
    across = torch.nn.functional.conv2d(maps, window, padding=(0, RADIUS), groups=3)
    return torch.nn.functional.conv2d(across, window.mT, padding=(RADIUS, 0), groups=3)


def ssim_maps(x: Planes, y: Planes) -> tuple[Planes, Planes, Planes, Planes]:
    return ssim_terms(*_blur(torch.stack([x, y, torch.addcmul(x * x, y, y), x * y])))


def loss_and_gradient(
    x: Planes, y: Planes, weights: Float[Tensor, "height width"] | None, ssim_weight: float
) -> tuple[Float[Tensor, ""], Planes]:
    """Summed over pixels and channels."""
    similarity, *derivatives = ssim_maps(x, y)
    difference = x - y
    errors = torch.lerp(difference.abs(), 1 - similarity, ssim_weight)
    d_l1, pulls = difference.sign(), torch.stack(derivatives)
    if weights is not None:
        errors, d_l1, pulls = errors * weights, d_l1 * weights, pulls * weights
    d_mean, d_squares, d_product = _blur(pulls)
    d_similarity = torch.addcmul(d_mean, x, d_squares, value=2).addcmul_(y, d_product)
    return errors.sum(), torch.lerp(d_l1, d_similarity.neg_(), ssim_weight)
