"""Roughly how long each stage will take, before any has run. The rates are those of two cores, or of an H100."""

from dataclasses import dataclass

import torch

from hires_splat.make.options import MakeOptions
from splat_core.images.resampling import Size
from splatsure_ns.config import SplatsureDataManagerConfig
from splatsure_ns.training.length import suited_steps

# Each rate is in seconds: a fixed part, and a part for each megapixel.
Rate = tuple[float, float]
_DECODING: Rate = (0.001, 0.004)
_POSING: Rate = (0.2, 2.0)
_STEP: dict[str, Rate] = {"cpu": (0.035, 0.23), "cuda": (0.008, 0.003)}
_DIFFUSING: Rate = (0.0, 0.8)
_DRAWING: dict[str, Rate] = {"cpu": (0.03, 0.12), "cuda": (0.005, 0.01)}
_START_SECONDS, _EXPORT_SECONDS = 15.0, 10.0
_MOST_POSED_MEGAPIXELS, _FILMED_MEGAPIXELS = 0.4, (0.25, 2.0)
_FILMED_FRAMES = 240


@dataclass(frozen=True)
class Workload:
    stills: int
    size: Size
    video_frames: int = 0

    def posing_seconds(self) -> float:
        pixels = self.size[0] * self.size[1] / 1e6
        reading = max(self.video_frames, self.stills) * _at(_DECODING, pixels)
        return (reading + self.stills * _at(_POSING, min(pixels, _MOST_POSED_MEGAPIXELS))) * _slowness("cpu")

    def training_seconds(self, options: MakeOptions) -> float:
        device, pixels = _device(), self._trained_megapixels(options)
        suited = 0 if options.fast else suited_steps([self.size] * self.stills, device)
        seconds = _START_SECONDS + (options.steps or suited) * _at(_STEP[device], pixels)
        if device == "cuda" and not options.fast and options.upsampler != "builtin":
            seconds += self.stills * _at(_DIFFUSING, pixels)
        return seconds * _slowness(device)

    def exporting_seconds(self) -> float:
        return _EXPORT_SECONDS * _slowness("cpu")

    def filming_seconds(self, options: MakeOptions) -> float:
        pixels = min(max(self._trained_megapixels(options), _FILMED_MEGAPIXELS[0]), _FILMED_MEGAPIXELS[1])
        return _FILMED_FRAMES * _at(_DRAWING[_device()], pixels) * _slowness(_device())

    def _trained_megapixels(self, options: MakeOptions) -> float:
        defaults = SplatsureDataManagerConfig
        scale = 1 if options.fast else min(defaults.scale, max(1, defaults.max_target_side // max(self.size)))
        return self.size[0] * self.size[1] * scale**2 / 1e6


def _at(rate: Rate, megapixels: float) -> float:
    return rate[0] + rate[1] * megapixels


def _device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def _slowness(device: str) -> float:
    """Against two cores. Parts of each stage run on one, so more help less than their number."""
    return (2 / torch.get_num_threads()) ** 0.5 if device == "cpu" else 1.0
