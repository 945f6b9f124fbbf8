"""Reading any tool's PLY file: a splat, or sparse points."""

import codecs
import io
import re
from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyParseError

FAULTS = (OSError, KeyError, ValueError, PlyParseError)
"""What a bad file raises here."""
_MOST_HEADER_BYTES = 2**20
_END_OF_HEADER = re.compile(rb"\rend_header[ \t]*\r|\nend_header[ \t]*(\r\n?|\n)")
_TO_ASCII = bytes(range(128)) + b"?" * 128


def read_vertices(path: Path) -> tuple[np.ndarray, list[str]]:
    """And the header's comments, with "?" for whatever is not ASCII."""
    with _PlainHeader(path) as file:
        _check_counts(file.header, path.stat().st_size)
        data = PlyData.read(file)
    return data["vertex"].data, [text for part in (data, *data.elements) for text in part.comments]


class _PlainHeader(io.BufferedReader):
    """plyfile insists on ASCII and on one kind of line end, where tools add comments in any encoding and with any."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        start = super().read(_MOST_HEADER_BYTES)
        self.seek(end.end() if (end := _END_OF_HEADER.search(start)) else len(start))
        lines = start[: self.tell()].removeprefix(codecs.BOM_UTF8).translate(_TO_ASCII).splitlines()
        self.header = b"".join(line.rstrip() + b"\n" for line in lines)
        self._unread = io.BytesIO(self.header)

    def read(self, size: int | None = -1) -> bytes:
        return self._unread.read(size) or super().read(size)


def _check_counts(header: bytes, file_size: int) -> None:
    """plyfile takes memory for all that a header promises. Each value needs at least a byte of the file."""
    for element in re.split(rb"[\r\n]\s*element\s", header)[1:]:
        properties = len(re.findall(rb"[\r\n]\s*property\s", element))
        if (count := re.match(rb"\s*\S+\s+(\d+)", element)) and int(count[1]) * max(1, properties) > file_size:
            raise ValueError(f"it is cut short, with {file_size:,} bytes for {int(count[1]):,} rows")
