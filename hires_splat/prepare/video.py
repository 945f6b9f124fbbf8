"""Decoding a video, and reading how its frames are meant to be shown."""

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.filter import Graph
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from jaxtyping import UInt8

from splat_core.errors import UserError

Filters = list[tuple[str, str]]

_DETECT_FIELDS: Filters = [("idet", "")]
_JOIN_FIELDS: Filters = [*_DETECT_FIELDS, ("bwdif", "mode=send_frame")]
_EXACT_COLORS = "flags=bicubic+accurate_rnd+full_chroma_int"
# White stays white and highlights clip, as in an ordinary camera. Making room for them would dim everything.
_HDR_TO_SDR = ":out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"
_HDR_TRANSFERS = (16, 18)  # PQ and HLG, as H.273 numbers them.
_MOST_INTERLACED_LINES = 1088
_PROBED_FRAMES = 60
_SLACK_FRAMES, _SLACK_SHARE = 4, 0.02  # By which a whole file may fall short of the length that it states.
# Playlists and lists of files would make the decoder open whatever they name.
_ONLY_THIS_FILE = {"protocol_whitelist": "none"}


@dataclass(frozen=True)
class Turn:
    """From stored pixels to shown ones."""

    swaps_axes: bool = False
    across: int = 1
    down: int = 1

    @staticmethod
    def of(frame: av.VideoFrame) -> "Turn":
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return Turn()
        (x_to_x, x_to_y, _), (y_to_x, y_to_y, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
        swaps_axes = abs(x_to_y) > abs(x_to_x)
        across, down = (y_to_x, x_to_y) if swaps_axes else (x_to_x, y_to_y)
        return Turn(swaps_axes, -1 if across < 0 else 1, -1 if down < 0 else 1)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return (pixels.swapaxes(0, 1) if self.swaps_axes else pixels)[:: self.down, :: self.across]


class Video:
    """The part of a file's main video stream from `start` to `end` seconds."""

    def __init__(self, path: Path, start: float = 0.0, end: float | None = None) -> None:
        self.path, self._start, self._end = path, start, math.inf if end is None else end
        with self._opened() as (container, stream):
            self._rate = float(stream.average_rate or stream.guessed_rate or 25)
            self._stated_seconds = (container.duration or 0) / av.time_base
            if container.format.name == "avi":  # Its duration is worked out from what is left of the file.
                self._stated_seconds = max(self._stated_seconds, stream.frames / self._rate)
            stored_aspect = float(stream.sample_aspect_ratio or 1)
        first = next(self.frames(), None)
        if first is None:
            part = " between --start and --end" * (start > 0 or end is not None)
            raise UserError(f"{path} has no frame that can be decoded{part}.")
        self._is_hdr = first.color_trc in _HDR_TRANSFERS
        self.size = first.width, first.height
        """As stored."""
        self.turn = Turn.of(first)
        self.pixel_aspect = 1 / stored_aspect if self.turn.swaps_axes else stored_aspect
        """After the turn."""
        self.seconds = max(0.0, min(self._stated_seconds, self._end) - start)
        """By the header, and 0 if that does not say."""
        self.frame_count = round(self.seconds * self._rate)

    def frames(self) -> Iterator[av.VideoFrame]:
        return (frame for _, frame in self._timed_frames())

    def greys(self) -> Iterator[tuple[float, UInt8[np.ndarray, "height width"]]]:
        """Of every frame, with its time in seconds."""
        reformatter = VideoReformatter()  # Setting one up costs more than a small frame does.
        for seconds, frame in self._timed_frames():
            yield seconds, reformatter.reformat(frame, *self.size, "gray", dst_color_range="JPEG").to_ndarray()

    def _timed_frames(self) -> Iterator[tuple[float, av.VideoFrame]]:
        """As stored. Damaged ones are skipped, and a file that ends early is refused."""
        with self._opened() as (container, stream):
            origin = float((stream.start_time or 0) * (stream.time_base or 0))
            for number, frame in enumerate(self._decoded(container, stream)):
                seconds = number / self._rate if frame.time is None else frame.time - origin
                if seconds > self._end:
                    return
                if seconds >= self._start and not frame.is_corrupt:
                    yield seconds, frame

    def is_interlaced(self) -> bool:
        """By the combing of its first frames, and by their flags where nothing moves. Flags alone are often wrong."""
        if self.size[1] > _MOST_INTERLACED_LINES:
            return False
        probed = _filtered(itertools.islice(self.frames(), _PROBED_FRAMES), _DETECT_FIELDS)
        return bool(np.mean([frame.interlaced_frame for frame in probed]) > 0.5)

    def pictures(self, numbers: set[int]) -> Iterator[np.ndarray]:
        """Of these frames, in order: RGB bytes, not yet turned."""
        if not numbers:
            return
        frames: Iterable[av.VideoFrame] = self.frames()
        if self.is_interlaced():
            frames = _filtered(frames, _JOIN_FIELDS)
        frames = (frame for number, frame in zip(range(max(numbers) + 1), frames, strict=False) if number in numbers)
        scaling = f"{self.size[0]}:{self.size[1]}:{_EXACT_COLORS}" + _HDR_TO_SDR * self._is_hdr
        for frame in _filtered(frames, [("scale", scaling), ("format", "rgb24")]):
            yield frame.to_ndarray()

    @contextmanager
    def _opened(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        try:
            with self.path.open("rb") as file, av.open(file, "r", container_options=_ONLY_THIS_FILE) as container:
                yield container, self._main_stream(container)
        except (av.FFmpegError, OSError) as error:
            raise UserError(
                f"{self.path} cannot be read as a video ({error.strerror}). If it is one, it is damaged or was cut "
                "short: copy it from its source again."
            ) from error

    def _main_stream(self, container: InputContainer) -> VideoStream:
        moving = [
            each for each in container.streams.video if av.stream.Disposition.attached_pic not in each.disposition
        ]
        if not moving or container.format.name == "tty":  # FFmpeg would play a text file as a film.
            raise UserError(f"{self.path} holds no video. Give a video file, or a folder of photos.")
        if not all(each.codec_context for each in moving):
            raise UserError(f"{self.path} is in a codec that FFmpeg cannot decode. Save it again as H.264.")
        stream = max(moving, key=lambda each: each.codec_context.width * each.codec_context.height)
        stream.codec_context.thread_type = "AUTO"
        return stream

    def _decoded(self, container: InputContainer, stream: VideoStream) -> Iterator[av.VideoFrame]:
        reached = 0.0
        for packet in container.demux():  # Of every stream, since sound may outlast the picture.
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream is stream:
                try:
                    yield from stream.decode(packet)
                except av.InvalidDataError:
                    continue
        slack = max(_SLACK_FRAMES / self._rate, _SLACK_SHARE * self._stated_seconds)
        if 0 < reached < min(self._stated_seconds, self._end) - slack:
            raise UserError(
                f"{self.path} was cut short: it ends after {reached:.1f} of its {self._stated_seconds:.1f} seconds. "
                f"Copy it from its source again, or use what is there with --end {math.floor(10 * reached) / 10}."
            )


def _filtered(frames: Iterable[av.VideoFrame], filters: Filters) -> Iterator[av.VideoFrame]:
    frames = iter(frames)
    first, graph = next(frames), Graph()
    source = graph.add_buffer(width=first.width, height=first.height, format=first.format, time_base=first.time_base)
    graph.link_nodes(source, *(graph.add(*each) for each in filters), graph.add("buffersink")).configure()
    for frame in itertools.chain([first], frames, [None]):
        graph.push(frame and frame.reformat(first.width, first.height, first.format.name))
        while True:
            try:
                yield graph.vpull()
            except (av.BlockingIOError, av.EOFError):
                break
