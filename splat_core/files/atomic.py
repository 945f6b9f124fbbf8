"""Writing files so that a kill or a full disk never leaves half of one."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: Path, scratch_dir: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once it is whole. `scratch_dir` must be on the same file system."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = (scratch_dir or path.parent) / f".{path.name}.{uuid.uuid4().hex}.partial"
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
