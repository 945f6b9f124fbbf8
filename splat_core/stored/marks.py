"""How each kind of output shows that this command wrote it, and so may replace it."""

import re
from collections.abc import Sequence
from pathlib import Path

from splat_core.errors import UserError

MARK = "hires-splat export"
GZIP_STAMP = 0x48530001
"""SPZ has no field for its writer, and no reader looks at the time in the gzip header. This one is in 2008."""
_HEAD_BYTES = 4096
_PATTERNS = {
    ".ply": rb"ply\n.*\n.*\ncomment " + MARK.encode(),
    ".spz": rb"\x1f\x8b\x08\x00" + re.escape(GZIP_STAMP.to_bytes(4, "little")),
    ".html": rb'<!doctype html>\n.*\n<meta name="generator" content="' + MARK.encode(),
}


def head_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error}") from error


def check_outputs(outputs: Sequence[Path], scene: Path, overwrite: bool) -> None:
    for path in outputs:
        if path.suffix.lower() not in _PATTERNS:
            raise UserError(f"--output must end in .ply, .spz or .html, and {path} does not.")
        if not path.exists():
            continue
        if not path.is_file():
            raise UserError(f"--output must name a file, and {path} is not one.")
        if path.samefile(scene):
            raise UserError(f"--output {path} is the scene itself. Name another file.")
        if not overwrite and (head := head_of(path)) and not re.match(_PATTERNS[path.suffix.lower()], head):
            raise UserError(f"{path} exists, and is not an earlier export. Name another file, or give --overwrite.")
