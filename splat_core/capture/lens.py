"""Undistortion that commutes with resizing, so that a photo and its larger original stay aligned."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float

from splat_core.errors import UserError
from splat_core.images.resampling import Size

Coordinates = Float[np.ndarray, "*batch"]
DISTORTION_NAMES = ("k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2")
LISTED_DISTORTION = ("k1", "k2", "k3", "k4", "p1", "p2")
"""What nerfstudio's distortion_params holds, in order."""
MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
}
"""The camera models that we undistort, and their parameters in COLMAP's order."""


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
    divisor: tuple[float, ...] = (0.0, 0.0, 0.0)
    """k4, k5 and k6 of OpenCV's rational model."""

    @staticmethod
    def of(model: str, values: Mapping[str, float], size: Size, source: Path) -> "Lens":
        """From one of COLMAP's camera models, with fx, fy, cx and cy in pixels, and any of k1 to k6, p1 and p2."""
        if model not in MODELS:
            raise unsupported_model(model, source)
        k1, k2, k3, k4, k5, k6, p1, p2 = (values.get(name, 0.0) for name in DISTORTION_NAMES)
        fx, fy, cx, cy = (values[name] / side for name, side in zip(("fx", "fy", "cx", "cy"), size * 2, strict=True))
        if model == "FULL_OPENCV" or k5 or k6:
            return Lens(fx, fy, cx, cy, (k1, k2, k3, 0.0, p1, p2), "FISHEYE" in model, (k4, k5, k6))
        return Lens(fx, fy, cx, cy, (k1, k2, k3, k4, p1, p2), "FISHEYE" in model)

    @property
    def is_pinhole(self) -> bool:
        return not self.fisheye and not any(self.distortion + self.divisor)

    def source(self, u: Coordinates, v: Coordinates, zoom: float) -> tuple[Coordinates, Coordinates]:
        """Where the photo shows a point of the pinhole image whose focal length is `zoom` times ours."""
        k1, k2, k3, k4, p1, p2 = self.distortion
        x, y = (u - self.cx) / (self.fx * zoom), (v - self.cy) / (self.fy * zoom)
        if self.fisheye:
            radius = np.maximum(np.hypot(x, y), 1e-9)
            x, y = (axis * np.arctan(radius) / radius for axis in (x, y))
        r2 = x * x + y * y
        radial = np.polyval([k4, k3, k2, k1, 1], r2) / np.polyval([*self.divisor[::-1], 1], r2)
        x, y = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
        return x * self.fx + self.cx, y * self.fy + self.cy


def unsupported_model(model: str, source: Path) -> UserError:
    return UserError(
        f"{source}: the camera model {model} is not supported. Undistort the photos first (colmap image_undistorter), "
        "or find their poses again with the model OPENCV or OPENCV_FISHEYE."
    )


@functools.cache
def pinhole_zoom(lens: Lens) -> float:
    """The least zoom that leaves no empty border and no fold. Never under 1, which would blur the centre."""
    if lens.is_pinhole:
        return 1.0
    along, ends = np.meshgrid(np.linspace(0, 1, 33), [0.0, 1.0])
    border = np.stack([along, ends]), np.stack([ends, along])
    to_corner = np.linspace(0, 1, 33) * np.hypot(
        max(lens.cx, 1 - lens.cx) / lens.fx, max(lens.cy, 1 - lens.cy) / lens.fy
    )
    ray = lens.cx + to_corner * lens.fx, np.full_like(to_corner, lens.cy)

    def is_whole(zoom: float) -> bool:
        inside = np.abs(np.stack(lens.source(*border, zoom)) - 0.5).max() <= 0.5
        return inside and bool((np.diff(lens.source(*ray, zoom)[0]) > 0).all())

    zoom = 1.0
    while zoom < 3 and not is_whole(zoom):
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
