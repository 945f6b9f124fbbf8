"""Small pieces that the parts of the network share."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

Maps = Float[Tensor, "views channels height width"]

CUDA_PIXELS_PER_PASS = 2**20


def view_groups(images: Maps) -> list[slice]:
    """The views to process together: one on a CPU, where that is as fast and far smaller; enough to fill a GPU."""
    views, _, height, width = images.shape
    size = max(1, CUDA_PIXELS_PER_PASS // (height * width)) if images.is_cuda else 1
    return [slice(start, start + size) for start in range(0, views, size)]


def conv3(
    inputs: int, outputs: int, stride: int = 1, bias: bool = True, edge: Literal["zeros", "replicate"] = "zeros"
) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=bias, padding_mode=edge)


def resize(maps: Maps, size: Sequence[int]) -> Maps:
    return F.interpolate(maps, tuple(size), mode="bilinear", align_corners=True)


def doubled(maps: Maps) -> Maps:
    return resize(maps, [2 * side for side in maps.shape[2:]])


def join(*parts: Maps) -> Maps:
    """Concatenate channels into channels-last memory, which convolutions read without reordering."""
    return torch.cat([part.permute(0, 2, 3, 1) for part in parts], dim=-1).permute(0, 3, 1, 2)
