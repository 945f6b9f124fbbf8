"""Image metrics, for colours in [0, 1]."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from splat_core.photometric.ssim import RADIUS
from splat_core.photometric.tensors import ssim_maps

Image = Float[Tensor, "height width 3"]


def psnr(image: Image, target: Image, mask: Bool[Tensor, "height width"] | None = None) -> Float[Tensor, ""]:
    """At most 100 dB, so that a perfect image still gives valid JSON."""
    errors = (image - target).square()
    return -10 * torch.log10((errors if mask is None else errors[mask]).mean().clamp_min(1e-10))


def ssim(image: Image, target: Image, mask: Bool[Tensor, "height width"] | None = None) -> Float[Tensor, ""]:
    """Over the pixels whose whole window lies in the image, as nerfstudio and scikit-image have it."""
    inner = slice(RADIUS, -RADIUS) if min(image.shape[:2]) > 2 * RADIUS else slice(None)
    with torch.backends.cudnn.flags(enabled=False):  # TF32 convolutions are too coarse for local variances.
        values = ssim_maps(image.permute(2, 0, 1), target.permute(2, 0, 1))[0].mean(0)[inner, inner]
    return (values if mask is None else values[mask[inner, inner]]).mean()
