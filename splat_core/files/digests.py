"""Names for content, which stay the same when a file is moved or downloaded again."""

import functools
import hashlib
import zipfile
from pathlib import Path

from torch import Tensor


def digest(*values: object) -> str:
    """Of tensors, and of plain values whose `repr` is stable."""
    hasher = hashlib.sha256()
    for value in values:
        if isinstance(value, Tensor):
            hasher.update(repr(tuple(value.shape)).encode())
            hasher.update(value.cpu().numpy().tobytes())
        else:
            hasher.update(repr(value).encode() + b"\0")
    return hasher.hexdigest()[:32]


def file_digest(path: Path) -> str:
    if zipfile.is_zipfile(path):
        # A torch checkpoint lists a checksum for each tensor, which saves reading gigabytes.
        with zipfile.ZipFile(path) as archive:
            return digest([(member.filename, member.file_size, member.CRC) for member in archive.infolist()])
    return file_sha256(path)[:32]


def file_sha256(path: Path) -> str:
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


@functools.cache
def source_digest() -> str:
    """Of this package, for what is compiled from it or proved of it."""
    return digest(*(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))[:12]
