"""Undistortion that commutes with resizing, so that a photo and its larger original stay aligned."""

import functools
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float

from splat_core.images.resampling import Size

Coordinates = Float[np.ndarray, "*batch"]


@dataclass(frozen=True)
class Lens:
    """Lengths are fractions of the image's width and height."""

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...]
    """k1, k2, k3, k4, p1, p2."""
    fisheye: bool

    @property
    def is_pinhole(self) -> bool:
        return not self.fisheye and not any(self.distortion)

    def source(self, u: Coordinates, v: Coordinates, zoom: float) -> tuple[Coordinates, Coordinates]:
        """Where the photo shows a point of the pinhole image whose focal length is `zoom` times ours."""
        k1, k2, k3, k4, p1, p2 = self.distortion
        x, y = (u - self.cx) / (self.fx * zoom), (v - self.cy) / (self.fy * zoom)
        if self.fisheye:
            radius = np.maximum(np.hypot(x, y), 1e-9)
            x, y = (axis * np.arctan(radius) / radius for axis in (x, y))
        r2 = x * x + y * y
        radial = 1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))
        x, y = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
        return x * self.fx + self.cx, y * self.fy + self.cy


@functools.cache
def pinhole_zoom(lens: Lens) -> float:
    """The least zoom that leaves no empty border. Never under 1, which would blur the centre."""
    if lens.is_pinhole:
        return 1.0
    along, ends = np.meshgrid(np.linspace(0, 1, 33), [0.0, 1.0])
    border = np.stack([along, ends]), np.stack([ends, along])
    zoom = 1.0
    while zoom < 3 and np.abs(np.stack(lens.source(*border, zoom)) - 0.5).max() > 0.5:
        zoom *= 1.002
    return zoom


@functools.lru_cache(maxsize=2)
def _source_pixels(lens: Lens, size: Size) -> tuple[Coordinates, Coordinates]:
    width, height = size
    u, v = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
    u, v = lens.source(u, v, pinhole_zoom(lens))
    return (u * width - 0.5).astype(np.float32), (v * height - 0.5).astype(np.float32)


def undistort(pixels: np.ndarray, lens: Lens, smooth: bool = False) -> np.ndarray:
    """Keeps the size. Lanczos, as bilinear sampling would wipe out fine detail; masks want `smooth`."""
    if lens.is_pinhole:
        return pixels
    interpolation = cv2.INTER_LINEAR if smooth else cv2.INTER_LANCZOS4
    maps = _source_pixels(lens, (pixels.shape[1], pixels.shape[0]))
    return cv2.remap(pixels, *maps, interpolation, borderMode=cv2.BORDER_REPLICATE)
