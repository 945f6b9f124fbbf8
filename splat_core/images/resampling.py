"""Resizing images. Every size is a width and a height."""

from typing import Literal

import numpy as np
import torch
from jaxtyping import Float, UInt8
from PIL import Image
from torch import Tensor

Size = tuple[int, int]
Filter = Literal["nearest", "area", "bilinear", "bicubic", "sharp-bicubic"]
"""`bilinear` and `bicubic` are Pillow's, antialiased. `sharp-bicubic` is OpenCV's and torch's, for enlarging only."""


def size_of(image: Tensor, scale: int = 1) -> Size:
    """Of an image whose first axes are its height and width."""
    return image.shape[1] * scale, image.shape[0] * scale


def resize_planes(
    images: Float[Tensor, "batch channels h w"], size: Size, how: Filter = "bicubic"
) -> Float[Tensor, "batch channels height width"]:
    """Differentiable, on any device."""
    if images.shape[2:] == size[::-1]:
        return images
    (width, height), (rows, columns) = size, images.shape[2:]
    if how == "area" and rows % height == columns % width == 0:  # A third of the time that torch's pooling takes.
        sums = images.unflatten(2, (height, -1)).sum(3).unflatten(3, (width, -1)).sum(4)
        return sums * (width * height / (rows * columns))
    antialias = how in ("bilinear", "bicubic")
    return torch.nn.functional.interpolate(images, size[::-1], mode=how.removeprefix("sharp-"), antialias=antialias)


def resize(
    image: Float[Tensor, "h w channels"], size: Size, how: Filter = "bicubic"
) -> Float[Tensor, "height width channels"]:
    return resize_planes(image.permute(2, 0, 1)[None], size, how).squeeze(0).permute(1, 2, 0)


def resize_bytes(pixels: UInt8[Tensor, "h w channels"], size: Size) -> UInt8[Tensor, "height width channels"]:
    """Bicubic, on the CPU, rounded as Pillow rounds: shrinking in memory equals an images_4 that it made."""
    if size_of(pixels) == size:
        return pixels.cpu()
    mode = "RGB" if pixels.shape[2] == 3 else "RGBa"
    image = Image.frombytes(mode, size_of(pixels), pixels.cpu().numpy().tobytes())
    return torch.from_numpy(np.array(image.resize(size, Image.Resampling.BICUBIC)))


def to_bytes(values: Float[Tensor, "*shape"]) -> UInt8[Tensor, "*shape"]:
    """From the range 0 to 1."""
    return values.mul(255).round().clamp(0, 255).to(torch.uint8)
