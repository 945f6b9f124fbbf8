"""The disk cache: one PNG for each photo and recipe, with a note of the cells that have been upscaled."""

import os
import time
from contextlib import suppress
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
_DIGEST = "[0-9a-f]" * 32
_IN_USE_SECONDS, _KEPT_SECONDS = 6 * 3600, 30 * 86_400


def trim(folder: Path, most_bytes: float) -> None:
    """Removes the entries that have long been unused, and then the least recently used until the rest fit.

    Those of the last few hours stay, since a run that is under way may count on them.
    """
    files, now = [], time.time()
    for pattern in (f"{_DIGEST}.png", f".{_DIGEST}.png.*.partial"):
        for path in folder.glob(f"{_DIGEST}/{pattern}"):
            with suppress(OSError):  # Another run may be trimming too.
                status = path.stat()
                files.append((now - status.st_mtime, status.st_size, path))
    total = sum(size for _, size, _ in files)
    for age, size, path in sorted(files, reverse=True):
        if age > _KEPT_SECONDS or (age > _IN_USE_SECONDS and total > most_bytes):
            total -= size
            with suppress(OSError):
                path.unlink()
                path.with_suffix(".lock").unlink()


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
        self._note_use()
        try:
            with PngImageFile(self.path) as image:
                cells = self._cells(image)
                image.verify()
        except _DAMAGE:
            return self.grid.cells()
        return cells

    def read(self, needed: Cells) -> ByteImage:
        self._note_use()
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

    def _note_use(self) -> None:
        with suppress(OSError):
            os.utime(self.path)

    def _cells(self, image: PngImageFile) -> Cells:
        like = self.grid.cells()
        bits = np.unpackbits(np.frombuffer(bytes.fromhex(image.info["cells"]), np.uint8))
        return bits[: like.size].reshape(like.shape).astype(bool)
