"""The sharpest scene that some time can buy: its sizes, Gaussians and steps. All of it is arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from splat_core.images.resampling import Size
from splatsure_ns.training import length

DEFAULT_MINUTES = {"cpu": 10.0, "cuda": 5.0}
_AIM = 0.92  # Of the time, since scenes differ in what a step costs.
_STEP_UNIT = 100
_GAUSSIANS_PER_STEP, _FEWEST_AFFORDED = 300, 200_000  # More would not be fitted in so few steps.
_ENLARGED_PIXELS_PER_GAUSSIAN = 2.5
_REAL_PIXELS_PER_GAUSSIAN = 4
"""Real detail is worth more than invented detail, so photos are shrunk later than they stop being enlarged."""
_SMALL_VIEW = 2**19  # A view of so few pixels costs little beside its Gaussians.
_COARSE_SHARE, _LEAST_COARSE_PIXELS = 0.3, 50_000

# Seconds where the slowness is 1.
_PER_GAUSSIAN, _PER_PIXEL = 2.7e-7, 2.3e-7
_START_PER_PHOTO, _MOST_START = 0.7, 70.0
_UPSAMPLING_PER_PIXEL = 1e-6
_OVERHEADS = {"cpu": (0.005, 5.0), "cuda": (0.002, 20.0)}  # Of a step and of a run, whatever the device's speed.


@dataclass(frozen=True)
class Outline:
    steps: int
    gaussians: int
    scale: int
    shrink: float
    """How many times smaller than they are the photos are read."""
    coarse_steps: int
    """How many, from the first, take them at half of that size."""


@dataclass(frozen=True)
class Wishes:
    """What the user has fixed."""

    gaussians: int | None = None
    scale: int | None = None
    keeps_size: bool = False
    coarse_steps: int | None = None


@dataclass(frozen=True)
class Planner:
    sizes: Sequence[Size]
    most_scale: int
    lr_fraction: float
    wishes: Wishes = Wishes()

    def for_steps(self, steps: int) -> Outline:
        """It needs no clock, so options that give the steps always come to the same."""
        wishes, pixels = self.wishes, self._photo_pixels
        afforded = max(_GAUSSIANS_PER_STEP * steps, _FEWEST_AFFORDED)
        gaussians = wishes.gaussians or min(length.suited_budget(self.sizes), afforded)
        held = max(_ENLARGED_PIXELS_PER_GAUSSIAN * gaussians, _SMALL_VIEW)
        scale = wishes.scale or max(1, min(int(math.sqrt(held / pixels)), self.most_scale))
        excess = pixels / max(_REAL_PIXELS_PER_GAUSSIAN * gaussians, _SMALL_VIEW)
        shrink = 1.0 if wishes.keeps_size or scale > 1 else max(1.0, math.ceil(2 * math.sqrt(excess)) / 2)
        has_coarse_steps = pixels / (2 * shrink) ** 2 >= _LEAST_COARSE_PIXELS and scale == 1
        coarse = round(_COARSE_SHARE * steps) * has_coarse_steps if wishes.coarse_steps is None else wishes.coarse_steps
        return Outline(steps, gaussians, scale, shrink, coarse)

    def for_minutes(self, minutes: float, device: str, slowness: float) -> Outline:
        """The largest scale that fits, and then as many steps as fit and help."""
        most = length.suited_steps(self.sizes)
        choices = [self.for_steps(steps) for steps in (*range(_STEP_UNIT, most, _STEP_UNIT), most)]

        def longest(among: list[Outline]) -> Outline:
            fitting = [each for each in among if self.seconds(each, device, slowness) <= _AIM * 60 * minutes]
            return (fitting or among[:1])[-1]

        # The next scale costs far more, and the time that is too short for it still buys steps.
        at_that_scale = replace(self, most_scale=longest(choices).scale)
        return longest([at_that_scale.for_steps(each.steps) for each in choices])

    def seconds(self, outline: Outline, device: str, slowness: float) -> float:
        photo = self._photo_pixels / outline.shrink**2
        target = photo * outline.scale**2
        pixels = outline.steps * (self.lr_fraction * photo + (1 - self.lr_fraction) * target)
        pixels -= outline.coarse_steps * 0.75 * photo
        steps = _PER_GAUSSIAN * outline.gaussians * outline.steps + _PER_PIXEL * pixels
        start = min(_START_PER_PHOTO * len(self.sizes), _MOST_START)
        upsampling = _UPSAMPLING_PER_PIXEL * target * len(self.sizes) * (outline.scale > 1)
        of_a_step, of_the_run = _OVERHEADS[device]
        return slowness * (steps + start + upsampling) + outline.steps * of_a_step + of_the_run

    @property
    def _photo_pixels(self) -> int:
        return max(width * height for width, height in self.sizes)
