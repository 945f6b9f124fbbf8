"""Writing a video that every player opens."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import av
import numpy as np
from jaxtyping import UInt8

from splat_core.files.atomic import atomic_write

FRAME_RATE = 30
_BT709 = 1  # As H.273 numbers it. Untagged, players guess the colours by the size.


def write_movie(path: Path, pictures: Iterable[UInt8[np.ndarray, "height width 3"]], crf: int = 18) -> None:
    """H.264 in MP4. The sides must be even."""
    pictures = iter(pictures)
    first = next(pictures)
    with atomic_write(path) as file, av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"crf": str(crf)})
        codec = stream.codec_context
        codec.height, codec.width = first.shape[:2]
        codec.pix_fmt, codec.thread_type = "yuv420p", "FRAME"
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        for pixels in itertools.chain([first], pictures):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            container.mux(
                stream.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"))
            )
        container.mux(stream.encode())
