"""Copying a photo without what it tells of its place, time and owner. The compressed picture stays as it is.

Only what is known to be needed for decoding is kept: EXIF, XMP, IPTC, makers' notes, comments, and the previews and
video clips that phones append can each hold a position.
"""

import re
from collections.abc import Iterator

_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # The others occur within a scan.
_END_OF_JPEG, _START_OF_SCAN, _FIRST_OF_METADATA = 0xD9, 0xDA, 0xE0
_COLOR_SEGMENTS = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")
_PNG_SIGNATURE_BYTES = 8
_PNG_CHUNKS = {b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"cICP"}


def without_metadata(content: bytes) -> bytes:
    """Of a JPEG or PNG file."""
    return b"".join(_png_parts(content) if content.startswith(b"\x89PNG") else _jpeg_parts(content))


def _jpeg_parts(content: bytes) -> Iterator[bytes]:
    yield content[:2]
    marker = _JPEG_MARKER.search(content, 2)
    while marker and (kind := marker[0][1]) != _END_OF_JPEG:
        start = marker.start()
        stop = start + 2 + int.from_bytes(content[start + 2 : start + 4], "big")
        marker = _JPEG_MARKER.search(content, stop)
        if kind == _START_OF_SCAN:  # Its data runs on to the next marker.
            yield content[start : marker.start() if marker else None]
        elif kind < _FIRST_OF_METADATA or content.startswith(_COLOR_SEGMENTS, start + 4):
            yield content[start:stop]
    yield bytes([0xFF, _END_OF_JPEG])


def _png_parts(content: bytes) -> Iterator[bytes]:
    yield content[:_PNG_SIGNATURE_BYTES]
    start, kind = _PNG_SIGNATURE_BYTES, b""
    while start < len(content) and kind != b"IEND":
        length, kind = int.from_bytes(content[start : start + 4], "big"), content[start + 4 : start + 8]
        stop = start + 12 + length  # With the length itself, the kind and a checksum.
        if kind in _PNG_CHUNKS:
            yield content[start:stop]
        start = stop
