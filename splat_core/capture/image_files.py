"""Decoding image files, however they were saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import ExifTags, Image, ImageOps

from splat_core.errors import UserError
from splat_core.images.resampling import Size

ExifRule = Literal["auto", "stored", "upright"]


@contextmanager
def opened_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except FileNotFoundError as error:
        raise UserError(f"{path} does not exist.") from error
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} cannot be read as an image: {error}") from error


def _same_shape(a: Size, b: Size) -> bool:
    """Whether one is the other resized, with each side rounded either way."""
    (small_width, small_height), (width, height) = sorted([a, b])
    return abs(small_width * height - small_height * width) < width + height


def _orientation(path: Path, image: Image.Image, shape: Size, rule: ExifRule) -> tuple[bool, Size]:
    """Whether the camera describes the image after its EXIF turn, and the size that it then has."""
    # The base class reads the header alone; the PNG plugin's own method would decode every pixel.
    tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    choices = {False: image.size}
    if tag in range(2, 9):
        choices[True] = image.size[::-1] if tag >= 5 else image.size
        if rule != "auto":
            del choices[rule == "stored"]
    fitting = [(turn, size) for turn, size in choices.items() if _same_shape(size, shape)]
    if not fitting:
        raise UserError(
            f"{path} is {image.width}x{image.height}, which does not fit its camera's {shape[0]}x{shape[1]}."
        )
    if len(fitting) > 1:
        raise UserError(
            f"{path} has EXIF orientation {tag}, and its size does not tell whether the pose was found before or after "
            "that turn. Set --pipeline.datamanager.exif to 'stored' (COLMAP and ns-process-data) or 'upright'."
        )
    return fitting[0]


def image_size(path: Path, shape: Size, rule: ExifRule) -> Size:
    """The size as a camera of this shape sees it, from the header alone."""
    with opened_image(path) as image:
        return _orientation(path, image, shape, rule)[1]


def read_image(path: Path, shape: Size, rule: ExifRule) -> UInt8[np.ndarray, "height width channels"]:
    """RGB; or, if any pixel is transparent, RGB over black and then alpha."""
    with opened_image(path) as image:
        if _orientation(path, image, shape, rule)[0]:
            image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I"):  # Pillow clips 16-bit grey instead of scaling it.
            image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
        if image.has_transparency_data and (rgba := image.convert("RGBA")).getchannel("A").getextrema() != (255, 255):
            return np.array(rgba.convert("RGBa"))
        return np.array(image.convert("RGB"))


def read_mask(path: Path, shape: Size, rule: ExifRule) -> Bool[np.ndarray, "height width"]:
    """Keeps pixels over half the brightest value, which suits soft, JPEG and 0/1 masks alike."""
    values = read_image(path, shape, rule)[..., :3].max(2)
    if not values.any():
        raise UserError(f"{path} masks out its whole photo. Black is ignored; remove the photo or mend the mask.")
    return values > values.max() / 2
