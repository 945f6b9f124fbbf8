"""Shorthands that all of StableSR's networks use."""

from typing import TypeAlias

from jaxtyping import Float
from torch import Tensor, nn

Features: TypeAlias = Float[Tensor, "batch channels height width"]
Latents: TypeAlias = Float[Tensor, "batch 4 height width"]


def conv3x3(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1)


def group_norm(channels: int, eps: float = 1e-5) -> nn.GroupNorm:
    return nn.GroupNorm(32, channels, eps)
