"""Reading any tool's SPZ file, of versions 2 to 4."""

import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import zstandard
from jaxtyping import Float, UInt8

from splat_core.errors import UserError, reading
from splat_core.gaussians import Gaussians
from splat_core.render.records import MAX_SH_DEGREE
from splat_core.spz.writing import COLOR_SCALE, GZIP_HAS_COMMENT, GZIP_HEADER_BYTES, GZIP_STAMP, HEADER, MAGIC

MOST_GAUSSIANS = 50_000_000
_GZIP_WINDOW = 31  # zlib's number for a gzip stream.
_LONG_HEADER_BYTES = 32  # From version 4.
_MOST_EXTENSION_BYTES = 2**20
_ANTIALIASED, _HAS_EXTENSIONS = 1, 2
_AXES_EXTENSION = 0xADBE0003
_UP_OF_AXES = {1: "-y", 4: "y", 6: "-y", 7: "y", 9: "-z", 12: "z", 14: "-z", 15: "z"}
"""By that extension's number, for the right-handed ones."""


@dataclass(frozen=True)
class Spz:
    gaussians: Gaussians
    """In the file's own axes."""
    antialiased: bool
    up: str | None
    """None unless the file tells. The specification says y, but many tools keep a PLY file's axes."""
    comments: list[str]
    """Only ours have any."""


def read_spz(path: Path) -> Spz:
    with reading(path):
        content = path.read_bytes()
    try:
        return _decoded(content)
    except (ValueError, struct.error, zlib.error, zstandard.ZstdError) as error:
        raise UserError(f"{path} cannot be read as an SPZ file: {error}.") from error


def _decoded(content: bytes) -> Spz:
    is_gzip = content.startswith(b"\x1f\x8b")
    start = zlib.decompressobj(_GZIP_WINDOW).decompress(content, HEADER.size) if is_gzip else content
    if not start.startswith(MAGIC):
        raise ValueError("it does not begin as one")
    _, version, count, degree, bits, flags, streams = HEADER.unpack_from(start)
    if not 2 <= version <= 4:
        raise ValueError(f"it has version {version}, and only 2 to 4 are known")
    if degree > MAX_SH_DEGREE:
        raise ValueError(f"its harmonics have degree {degree}, over the limit of {MAX_SH_DEGREE}")
    if not 0 < count <= MOST_GAUSSIANS:
        raise ValueError(f"it states {count:,} Gaussians, where 1 to {MOST_GAUSSIANS:,} can be read")
    widths = [9, 1, 3, 3, 3 if version == 2 else 4, 3 * degree * (degree + 2)]
    size = count * sum(widths)
    if version == 4:
        body, extensions = _from_streams(start, streams, size)
    else:
        unpacked = _gunzipped(content, HEADER.size + size + _MOST_EXTENSION_BYTES) if is_gzip else content
        body, extensions = unpacked[HEADER.size :][:size], unpacked[HEADER.size + size :]
    if len(body) < size:
        raise ValueError("it is cut short")
    sections = np.split(np.frombuffer(body, np.uint8), count * np.cumsum(widths[:-1]))
    gaussians = _gaussians([part.reshape(count, width) for part, width in zip(sections, widths, strict=True)], bits)

    is_ours = is_gzip and int.from_bytes(content[4:8], "little") == GZIP_STAMP
    text = content[GZIP_HEADER_BYTES:].partition(b"\0")[0] if is_ours and content[3] == GZIP_HAS_COMMENT else b""
    up = "y" if is_ours else _stated_up(extensions) if flags & _HAS_EXTENSIONS else None
    return Spz(gaussians, bool(flags & _ANTIALIASED), up, text.decode("latin-1").splitlines())


def _gunzipped(content: bytes, most_bytes: int) -> bytes:
    stream = zlib.decompressobj(_GZIP_WINDOW)
    unpacked = stream.decompress(content, most_bytes)
    if not stream.eof:
        raise ValueError("it is cut short, or longer than it states")
    return unpacked


def _from_streams(content: bytes, streams: int, size: int) -> tuple[bytes, bytes]:
    """Version 4 compresses each section apart. Its extensions lie before the table of those streams."""
    (table,) = struct.unpack_from("<I", content, HEADER.size)
    frames = content[table + 16 * streams :]
    body = zstandard.ZstdDecompressor().stream_reader(frames, read_across_frames=True).read(size)
    return body, content[_LONG_HEADER_BYTES:table]


def _stated_up(extensions: bytes) -> str | None:
    place = 0
    while place < len(extensions):
        kind, length = struct.unpack_from("<II", extensions, place)
        if kind == _AXES_EXTENSION and (axes := struct.unpack_from("<I", extensions, place + 8)[0]):
            if axes not in _UP_OF_AXES:
                raise ValueError("its axes are left-handed. Save it again with the usual ones, RUB")
            return _UP_OF_AXES[axes]
        place += 8 + length
    return None


def _gaussians(sections: list[UInt8[np.ndarray, "n bytes"]], bits: int) -> Gaussians:
    positions, alphas, colors, scales, rotations, harmonics = sections
    # With a byte put below its three, a 24-bit number keeps its sign.
    fixed = np.pad(positions.reshape(-1, 3, 3), ((0, 0), (0, 0), (1, 0))).view("<i4")[..., 0] >> 8
    base = (colors[:, None] / np.float32(255) - 0.5) / COLOR_SCALE
    rest = harmonics.reshape(len(base), harmonics.shape[1] // 3, 3) / np.float32(128) - 1
    quats = np.roll(_xyzw(rotations), 1, axis=1)
    fields = fixed * 0.5**bits, quats, np.exp(scales / 16 - 10), alphas[:, 0] / 255, np.hstack([base, rest])
    return Gaussians(*(torch.from_numpy(field).float() for field in fields))


def _xyzw(rotations: UInt8[np.ndarray, "n bytes"]) -> Float[np.ndarray, "n 4"]:
    """Three parts are stored. The one left out is positive: w in version 2, and later the largest."""
    if rotations.shape[1] == 3:
        stored, left_out = rotations / 127.5 - 1, np.full((len(rotations), 1), 3)
    else:
        words = rotations.view("<u4")
        codes, left_out = (words >> [20, 10, 0]) & 1023, words >> 30
        stored = np.where(codes & 512, -1, 1) * (codes & 511) / (511 * 2**0.5)
    xyzw = np.sqrt((1 - np.square(stored).sum(1, keepdims=True)).clip(0)).repeat(4, axis=1)
    xyzw[np.arange(4) != left_out] = stored.flatten()
    return xyzw
