"""Where a step lies in its stage, and how a schedule meant for 30,000 steps is fitted to a shorter one."""

from dataclasses import dataclass

_REFERENCE_STEPS = 30_000
_MAX_HASTE, _HASTY_SIDE = 3.0, 170
_OVERTIME_POWER = 3  # Above 1, so that the way gone stays bounded however long a run is.
# The power of the haste at a stage's start, and its change by the end. The centres' own decay is steep already.
_HASTE_POWERS = {"means": (1, 1), "opacities": (0, -1.5)} | dict.fromkeys(("features_dc", "scales", "quats"), (1, -1.5))
# A predicted start has its centres and colours about right, so shapes and harmonics are what hold it back.
_EAGER_POWERS = {"scales": 0.8, "quats": 1.25, "features_rest": 1.5}


@dataclass(frozen=True)
class Stage:
    start: int
    stop: int
    """Where its schedule ends. Any later steps only let the scene settle."""
    high_resolution: bool

    def progress(self, step: int) -> float:
        return min(1.0, (step - self.start) / (self.stop - self.start))

    def scaled(self, reference_steps: int) -> int:
        return round(reference_steps * (self.stop - self.start) / _REFERENCE_STEPS)

    def rate_factor(self, group: str, step: int, eager: bool = False, photo_side: int = 0) -> float:
        """A short stage must learn faster than Splatfacto's rates allow; a full-length one keeps them."""
        haste = min(_MAX_HASTE, max(1.0, _REFERENCE_STEPS / (self.stop - self.start)) ** 0.37)
        if group == "means" and photo_side > _HASTY_SIDE:  # Or the centres would jump by whole pixels.
            haste = max(1.0, haste * _HASTY_SIDE / photo_side)
        first, change = _HASTE_POWERS.get(group, (0.0, 0.0))
        first += _EAGER_POWERS.get(group, 0.0) if eager else 0.0
        return haste ** (first + change * self.progress(step)) / max(1.0, step / self.stop) ** _OVERTIME_POWER


@dataclass(frozen=True)
class Stages:
    boundary: int
    """The first step of the HR stage."""
    horizon: int
    """Where the last schedule ends."""

    @staticmethod
    def planned(first_step: int, total_steps: int, useful_steps: int, lr_fraction: float, boundary: int) -> "Stages":
        """`boundary` is a resumed run's, or -1. Once passed it is history; until then it follows the run's length."""
        if not 0 <= boundary < first_step:
            planned = total_steps if lr_fraction == 1 else round(lr_fraction * min(total_steps, useful_steps))
            boundary = max(first_step, planned)
        least = 2 * boundary if boundary < total_steps else 0  # A stored LR stage may alone be longer than is useful.
        return Stages(boundary, min(total_steps, max(useful_steps, least)))

    def at(self, step: int) -> Stage:
        if step < self.boundary:
            return Stage(0, min(self.boundary, self.horizon), False)
        return Stage(self.boundary, self.horizon, True)
