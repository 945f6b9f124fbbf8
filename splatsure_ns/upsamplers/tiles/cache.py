"""The disk cache: one PNG for each photo and recipe, with a note of the cells that have been upscaled."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from PIL import Image
from PIL.PngImagePlugin import PngImageFile, PngInfo

from splat_core.errors import UserError
from splat_core.files.atomic import atomic_write
from splatsure_ns.upsamplers.interface import ByteImage
from splatsure_ns.upsamplers.tiles.selection import Cells, Grid

# Part of every key. Raise it when the format, the grid or any upsampler's output changes by more than a draw of noise.
VERSION = 1

_DAMAGE = (OSError, SyntaxError, ValueError, KeyError)  # Pillow reports a bad checksum as a SyntaxError.


@dataclass(frozen=True)
class Entry:
    """Writers hold the lock and only ever add cells, so readers need none and never lose what they were promised."""

    path: Path
    grid: Grid

    def lock(self) -> FileLock:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path.with_suffix(".lock"))

    def held(self) -> Cells:
        """No cells, if the file is missing or damaged."""
        try:
            with PngImageFile(self.path) as image:
                cells = self._cells(image)
                image.verify()
        except _DAMAGE:
            return self.grid.cells()
        return cells

    def read(self, needed: Cells) -> ByteImage:
        try:
            with PngImageFile(self.path) as image:
                if (needed & ~self._cells(image)).any():
                    raise ValueError("some of its tiles are gone")
                return torch.from_numpy(np.array(image))
        except _DAMAGE as error:
            raise UserError(
                f"The upscaled image {self.path} was removed or damaged during this run ({error}). "
                "Resume the run to make it again."
            ) from error

    def write(self, pixels: ByteImage, cells: Cells) -> None:
        notes = PngInfo()
        notes.add_text("cells", np.packbits(cells).tobytes().hex())
        with atomic_write(self.path) as file:
            Image.fromarray(pixels.numpy()).save(file, "PNG", pnginfo=notes, compress_level=1)

    def _cells(self, image: PngImageFile) -> Cells:
        like = self.grid.cells()
        bits = np.unpackbits(np.frombuffer(bytes.fromhex(image.info["cells"]), np.uint8))
        return bits[: like.size].reshape(like.shape).astype(bool)
