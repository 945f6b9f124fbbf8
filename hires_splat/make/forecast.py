"""Roughly how long each stage will take, before any has run. The rates are those of two cores, or of an H100."""

import math
from dataclasses import dataclass

import torch

from hires_splat.make.flight import SECONDS
from hires_splat.make.movies import FRAME_RATE
from hires_splat.make.options import MakeOptions
from hires_splat.make.showing import shown_size
from hires_splat.prepare.stills import Still
from splat_core.images.resampling import Size
from splatsure_ns.config import SplatsureDataManagerConfig
from splatsure_ns.training.length import suited_steps
from splatsure_ns.upsamplers import UpsamplerConfig

Rate = tuple[float, float]
"""In seconds: a fixed part, and a part for each megapixel."""
_DECODING: Rate = (0.001, 0.004)
_POSING: Rate = (0.3, 2.0)
_STEP: dict[str, Rate] = {"cpu": (0.035, 0.23), "cuda": (0.008, 0.003)}
_DIFFUSING: Rate = (0.0, 0.8)
_DRAWING: dict[str, Rate] = {"cpu": (0.03, 0.12), "cuda": (0.005, 0.01)}
_START_SECONDS, _EXPORT_SECONDS = 15.0, 10.0


@dataclass(frozen=True)
class Workload:
    stills: int
    size: Size
    video_frames: int = 0


class Forecast:
    """Each method gives a stage's seconds."""

    def __init__(self, work: Workload, options: MakeOptions, device: str) -> None:
        self._work, self._options, self._device = work, options, device
        scale = 1 if options.fast else SplatsureDataManagerConfig().fitting_scale(max(work.size))
        self._trained_size = scale * work.size[0], scale * work.size[1]

    def posing(self) -> float:
        work = self._work
        reading = max(work.video_frames, work.stills) * _at(_DECODING, work.size)
        return (reading + work.stills * _at(_POSING, Still("", "", *work.size).working_size)) * _slowness("cpu")

    def training(self) -> float:
        work, options = self._work, self._options
        suited = 0 if options.fast else suited_steps([work.size] * work.stills, self._device)
        seconds = _START_SECONDS + (options.steps or suited) * _at(_STEP[self._device], self._trained_size)
        if self._device == "cuda" and not options.fast and UpsamplerConfig(options.upsampler).kind().diffuses:
            seconds += work.stills * _at(_DIFFUSING, self._trained_size)
        return seconds * _slowness(self._device)

    def exporting(self) -> float:
        return _EXPORT_SECONDS * _slowness("cpu")

    def filming(self) -> float:
        a_frame = _at(_DRAWING[self._device], shown_size(self._trained_size))
        return SECONDS[1] * FRAME_RATE * a_frame * _slowness(self._device)


def _at(rate: Rate, size: Size) -> float:
    return rate[0] + rate[1] * math.prod(size) / 1e6


def _slowness(device: str) -> float:
    """Against two cores. Parts of each stage run on one, so more help less than their number."""
    return (2 / torch.get_num_threads()) ** 0.5 if device == "cpu" else 1.0
