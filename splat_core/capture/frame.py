"""One photo of a capture: its files and camera, and reading it onto that camera's pixel grid."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from splat_core.capture.image_files import ExifRule, image_size, read_image, read_mask
from splat_core.capture.lens import Lens, pinhole_zoom, undistort
from splat_core.capture.pixels import Pixels
from splat_core.images.resampling import Size, resize_bytes, to_bytes
from splat_core.view import View


def _resize_mask(mask: Bool[np.ndarray, "h w"], size: Size) -> UInt8[np.ndarray, "height width"]:
    """255 only where all that a pixel covers is kept."""
    return cv2.resize(mask.astype(np.uint8) * 255, size, interpolation=cv2.INTER_AREA)


@dataclass(frozen=True)
class Frame:
    path: Path
    """The file that training reads."""
    original: Path
    """The file that the capture names, which may be larger than `path`, or missing."""
    mask_path: Path | None
    camera_to_world: Float[Tensor, "3 4"]
    """In nerfstudio's axes."""
    lens: Lens
    size: Size
    """Of the input. A larger file is shrunk to it in memory."""
    exif: ExifRule = "auto"
    backdrop: tuple[float, ...] | None = None
    """A colour to put behind transparent pixels, if the data parser asks for one."""
    name: str = ""
    """Unique in its capture, and the same wherever the capture lies."""

    def view(self, scale: int = 1) -> View:
        """The undistorted camera, with `scale` times as many pixels a side as the input."""
        (width, height), lens, zoom = self._scaled(scale), self.lens, pinhole_zoom(self.lens)
        rows = [[lens.fx * zoom * width, 0, lens.cx * width], [0, lens.fy * zoom * height, lens.cy * height], [0, 0, 1]]
        return View.from_opengl(self.camera_to_world, torch.tensor(rows), width, height)

    def original_scale(self) -> int:
        """How many times larger than the input the original is, to a whole number; 1 if there is none."""
        if not self.original.exists():
            return 1
        return max(1, image_size(self.original, self.size, self.exif)[0] // max(1, self.size[0] - 1))

    def read(self, scale: int = 1, path: Path | None = None) -> Pixels:
        """The photo, or another file that shows the same, as `view(scale)` sees it."""
        size = self._scaled(scale)
        pixels, mask = read_image(path or self.path, self.size, self.exif), None
        if self.mask_path is not None:
            kept = read_mask(self.mask_path, self.size, self.exif)
            # Overwritten before any filter runs, so that what is under a mask can reach nothing.
            hidden = _resize_mask(kept, (pixels.shape[1], pixels.shape[0])) < 255
            pixels = pixels[tuple(distance_transform_edt(hidden, return_distances=False, return_indices=True))]
            mask = torch.from_numpy(undistort(_resize_mask(kept, size), self.lens, smooth=True) == 255)
        resized = resize_bytes(torch.from_numpy(pixels), size)
        values = torch.from_numpy(undistort(resized.numpy(), self.lens))
        result = Pixels(values[..., :3], values[..., 3:] if values.shape[2] == 4 else None, mask)
        if self.backdrop is not None and result.alpha is not None:
            return Pixels(to_bytes(result.over(torch.tensor(self.backdrop))), None, mask)
        return result

    def _scaled(self, scale: int) -> Size:
        return self.size[0] * scale, self.size[1] * scale
