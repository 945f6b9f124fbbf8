"""The photometric loss of 3D Gaussian splatting, with a weight for each pixel."""

from types import ModuleType
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.kernels.backends import backend_of
from splat_core.photometric import tensors


def _implementation(device: torch.device) -> ModuleType:
    backend = backend_of(device)
    if backend == "triton":
        from splat_core.photometric import gpu

        return gpu
    if backend == "numba":
        from splat_core.photometric import fused

        return fused
    return tensors


class _PhotometricLoss(torch.autograd.Function):
    """The gradient is worked out with the value: autograd would blur more maps, and keep them all."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, target: Tensor, weights: Tensor | None, ssim_weight: float) -> Tensor:
        loss_and_gradient = _implementation(image.device).loss_and_gradient
        total, ctx.gradient = loss_and_gradient(image.permute(2, 0, 1), target.permute(2, 0, 1), weights, ssim_weight)
        return total / image.numel()

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> Any:
        return (ctx.gradient * (d_loss / ctx.gradient.numel())).permute(1, 2, 0), None, None, None


def photometric_loss(
    image: Float[Tensor, "height width 3"],
    target: Float[Tensor, "height width 3"],
    ssim_weight: float,
    weights: Float[Tensor, "height width"] | None = None,
) -> Float[Tensor, ""]:
    """The plain mean of weights · ((1 − λ)·L1 + λ·(1 − SSIM)). Only the image gets a gradient."""
    with torch.autocast(image.device.type, enabled=False):
        return _PhotometricLoss.apply(image.float(), target.float(), weights, ssim_weight)
