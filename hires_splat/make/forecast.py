"""Roughly how long each stage will take, before any has run, at this machine's measured speed."""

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
from splatsure_ns.training.outline import DEFAULT_MINUTES, Planner, Wishes
from splatsure_ns.training.recipes import RECIPES
from splatsure_ns.training.speed import slowness_of
from splatsure_ns.upsamplers import UpsamplerConfig

Rate = tuple[float, float]
"""In seconds where the slowness is 1: a fixed part, and a part for each megapixel."""
_DECODING: Rate = (0.001, 0.004)
_POSING: Rate = (0.3, 2.0)
_DRAWING: Rate = (0.03, 0.12)
_DIFFUSING: Rate = (0.0, 0.8)  # On an H100.
_PER_DRAWN_GAUSSIAN, _PER_EXPORTED_GAUSSIAN = 2e-7, 3e-5
_FEWEST_STILLS, _VISITS = 40, 35
_PREDICTED_GAUSSIANS, _OPENING = 100_000, 5.0


@dataclass(frozen=True)
class Workload:
    stills: int
    size: Size
    video_frames: int = 0


class Forecast:
    """Each method gives a stage's seconds."""

    def __init__(self, work: Workload, options: MakeOptions, device: torch.device) -> None:
        self._work, self._options, self._device = work, options, device
        self._slowness = slowness_of(device)
        # Timing the CPU beside a GPU would mean compiling its kernels. Parts of each stage run on one core.
        self._cpu_slowness = self._slowness if device.type == "cpu" else (2 / torch.get_num_threads()) ** 0.5
        scale = SplatsureDataManagerConfig(scale=options.scale).fitting_scale(max(work.size))
        wishes = (
            Wishes(_PREDICTED_GAUSSIANS, 1) if options.fast else Wishes(options.max_gaussians, options.scale and scale)
        )
        self._planner = Planner([work.size] * work.stills, scale, RECIPES["default"].lr_fraction, wishes)
        if options.steps or options.fast:
            self._outline = self._planner.for_steps(options.steps or 0)
        else:
            minutes = options.minutes or DEFAULT_MINUTES[device.type]
            self._outline = self._planner.for_minutes(minutes, device.type, self._slowness)
        width, height = (round(side * self._outline.scale / self._outline.shrink) for side in work.size)
        self._trained_size = width, height

    def usable_stills(self) -> int:
        """Each must get some visits. With more, posing takes longer and the scene gains nothing."""
        return max(_FEWEST_STILLS, self._outline.steps // _VISITS) if self._outline.steps else self._work.stills

    def posing(self) -> float:
        work = self._work
        reading = max(work.video_frames, work.stills) * _at(_DECODING, work.size)
        return (reading + work.stills * _at(_POSING, Still("", "", *work.size).working_size)) * self._cpu_slowness

    def training(self) -> float:
        seconds, upsampler = (
            self._planner.seconds(self._outline, self._device.type, self._slowness),
            self._options.upsampler,
        )
        if self._outline.scale > 1 and UpsamplerConfig(upsampler).kind().diffuses:
            seconds += self._work.stills * _at(_DIFFUSING, self._trained_size)
        return seconds

    def exporting(self) -> float:
        return (_OPENING + _PER_EXPORTED_GAUSSIAN * self._outline.gaussians) * self._slowness + _OPENING

    def filming(self) -> float:
        a_frame = _at(_DRAWING, shown_size(self._trained_size)) + _PER_DRAWN_GAUSSIAN * self._outline.gaussians
        return SECONDS[1] * FRAME_RATE * a_frame * self._slowness + _OPENING


def _at(rate: Rate, size: Size) -> float:
    return rate[0] + rate[1] * math.prod(size) / 1e6
