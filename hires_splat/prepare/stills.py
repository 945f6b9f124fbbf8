"""The record of one picture that is to be posed, and the copy of it that COLMAP works on."""

import math
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from splat_core.files.atomic import atomic_write

# SIFT ignores a border and needs several octaves, which tiny frames lack. Large ones only cost time.
_LEAST_PIXELS, _MOST_PIXELS, _MOST_ZOOM = 60_000, 400_000, 3


@dataclass(frozen=True)
class Still:
    name: str
    """Of its file in the capture. It starts with a number of its own, then a dot or an underscore."""
    source: str
    """What the user knows it as: a file's name, or a time in the video."""
    width: int
    height: int
    pixel_aspect: float = 1.0
    """A pixel's width over its height."""
    camera: str = ""
    """Stills of one size share a lens if this is the same too."""
    focal: float | None = None
    """As a share of the diagonal, if the file tells."""

    @property
    def lens(self) -> tuple[str, int, int]:
        return self.camera, self.width, self.height

    @property
    def working_name(self) -> str:
        """Plain, since COLMAP's lists cannot hold every name."""
        return Path(self.name).stem.partition("_")[0] + ".bmp"

    @property
    def working_size(self) -> tuple[int, int]:
        """Of the working copy, whose pixels are square."""
        width, height = self.width * self.pixel_aspect, self.height
        pixels = min(max(width * height, _LEAST_PIXELS), _MOST_PIXELS)
        zoom = min(math.sqrt(pixels / (width * height)), _MOST_ZOOM)
        return max(1, round(zoom * width)), max(1, round(zoom * height))


@dataclass(frozen=True)
class StillFiles:
    """Where stills wait until they are posed."""

    folder: Path

    def kept(self, still: Still) -> Path:
        return self.folder / "kept" / still.name

    @property
    def working_folder(self) -> Path:
        return self.folder / "working"

    def has(self, still: Still) -> bool:
        return self.kept(still).exists() and (self.working_folder / still.working_name).exists()

    def write(self, still: Still, picture: Image.Image, original: bytes | None = None) -> None:
        """The capture gets the `original` file if there is one. The working copy comes last, and marks it as done."""
        with atomic_write(self.kept(still)) as file:
            if original:
                file.write(original)
            else:
                picture.save(file, "PNG", compress_level=1)
        working = picture.convert("RGB").resize(still.working_size, Image.Resampling.BICUBIC, reducing_gap=3)
        with atomic_write(self.working_folder / still.working_name) as file:
            working.save(file, "BMP")
