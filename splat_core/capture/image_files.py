"""Decoding image files, however they were saved."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from splat_core.errors import UserError
from splat_core.images.resampling import Size

ExifRule = Literal["auto", "stored", "upright"]
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".avif", ".exr", ".heic")
_UNDO_TURN = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


class ImageFinder:
    """Finds images whose extension is left out or has changed. It lists each folder once."""

    def __init__(self) -> None:
        self._by_stem = functools.cache(self._list)

    def find(self, path: Path, any_extension: bool = False) -> Path:
        """The path itself if there is no such image."""
        if path.is_file():
            return path
        stem = path.stem if any_extension and path.suffix.lower() in IMAGE_SUFFIXES else path.name
        found = self._by_stem(path.parent).get(stem, [path])
        # Blender's captures leave out .png.
        first, *rivals = [each for each in found if each.suffix == ".png"] or found
        if rivals:
            raise UserError(f"Both {first} and {rivals[0]} could be {path.name}. Remove one.")
        return first

    @staticmethod
    def _list(folder: Path) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for path in sorted(folder.glob("*")):
            if path.suffix.lower() in IMAGE_SUFFIXES:
                by_stem[path.stem].append(path)
        return by_stem


@contextmanager
def opened_image(path: Path) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow maps an uncompressed TIFF at its turned size, which scrambles it.
        with path.open("rb") as file, Image.open(file) as image:
            yield image
    except FileNotFoundError as error:
        raise UserError(f"{path} does not exist.") from error
    except UnidentifiedImageError as error:
        raise UserError(f"{path} cannot be read as an image. Save it again as a PNG or JPEG file.") from error
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} cannot be read as an image ({error}). Save it again as a PNG or JPEG file.") from error


def _same_shape(a: Size, b: Size) -> bool:
    """Whether one is the other resized, with each side rounded either way."""
    (small_width, small_height), (width, height) = sorted([a, b])
    return abs(small_width * height - small_height * width) < width + height


def _turn_tag(image: Image.Image) -> int:
    # The base class reads the header alone; the PNG plugin's own method would decode every pixel.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _orientation(path: Path, image: Image.Image, shape: Size | None, rule: ExifRule) -> tuple[bool, Size]:
    """Whether the camera describes the image after its EXIF turn, and the size that it then has."""
    tag, stored = _turn_tag(image), image.size
    if image.format == "TIFF":  # Pillow turns these by itself.
        stored = image.getexif()[ExifTags.Base.ImageWidth], image.getexif()[ExifTags.Base.ImageLength]
    choices = {False: stored}
    if tag in _UNDO_TURN:
        choices[True] = stored[::-1] if tag >= 5 else stored
        if rule != "auto":
            del choices[rule == "stored"]
    fitting = [(turn, size) for turn, size in choices.items() if _same_shape(size, shape or size)]
    if shape and not fitting:
        raise UserError(f"{path} is {stored[0]}x{stored[1]}, which does not fit its camera's {shape[0]}x{shape[1]}.")
    if len(fitting) > 1:
        raise UserError(
            f"{path} has EXIF orientation {tag}, and its size does not tell whether the pose was found before or after "
            "that turn. Set --pipeline.datamanager.exif to 'stored' (COLMAP and ns-process-data) or 'upright'."
        )
    return fitting[0]


def image_size(path: Path, shape: Size | None, rule: ExifRule) -> Size:
    """The size as a camera of this shape, if one is stated, sees it. From the header alone."""
    with opened_image(path) as image:
        return _orientation(path, image, shape, rule)[1]


def read_image(path: Path, shape: Size, rule: ExifRule) -> UInt8[np.ndarray, "height width channels"]:
    """RGB; or, if any pixel is transparent, RGB over black and then alpha."""
    with opened_image(path) as image:
        tag = _turn_tag(image)
        if _orientation(path, image, shape, rule)[0]:
            image.load()  # Which turns a TIFF, and clears its tag.
            image = ImageOps.exif_transpose(image)
        elif image.format == "TIFF" and tag in _UNDO_TURN:
            image = image.transpose(_UNDO_TURN[tag])
        if image.mode[0] in "IF":
            image = Image.fromarray(_grey_as_bytes(np.asarray(image), path))
        if image.has_transparency_data and (rgba := image.convert("RGBA")).getchannel("A").getextrema() != (255, 255):
            return np.array(rgba.convert("RGBa"))
        return np.array(image.convert("RGB"))


def _grey_as_bytes(values: np.ndarray, path: Path) -> UInt8[np.ndarray, "height width"]:
    """Pillow would clip 16-bit and floating-point values instead of scaling them."""
    brightest, is_float = values.max(), values.dtype.kind == "f"
    white = 1 if is_float else 255 if brightest < 256 else 65535
    # Sharpening overshoots white a little. Far past it, or with 12 bits in 16, the file has some range of its own.
    if not brightest < 2 * white or (white == 65535 and brightest < 4096):
        raise UserError(
            f"{path} has values up to {brightest:g}, where white should be {white}. Save it again as an 8-bit PNG file."
        )
    return (values * (255 / white)).round().clip(0, 255).astype(np.uint8)


def read_mask(path: Path, shape: Size, rule: ExifRule) -> Bool[np.ndarray, "height width"]:
    """Keeps pixels over half the brightest value, which suits soft, JPEG and 0/1 masks alike."""
    values = read_image(path, shape, rule)[..., :3].max(2)
    if not values.any():
        raise UserError(f"{path} masks out its whole photo. Black is ignored; remove the photo or mend the mask.")
    return values > values.max() / 2
