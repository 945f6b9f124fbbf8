"""Where a step lies in its stage, and how a schedule meant for 30,000 steps is fitted to a shorter one."""

from dataclasses import dataclass

_REFERENCE_STEPS = 30_000
_MAX_HASTE = 3.0


@dataclass(frozen=True)
class Stage:
    start: int
    stop: int
    high_resolution: bool

    @staticmethod
    def at(step: int, boundary: int, total_steps: int) -> "Stage":
        return Stage(0, min(boundary, total_steps), False) if step < boundary else Stage(boundary, total_steps, True)

    def progress(self, step: int) -> float:
        return (step - self.start) / (self.stop - self.start)

    def scaled(self, reference_steps: int) -> int:
        return round(reference_steps * (self.stop - self.start) / _REFERENCE_STEPS)

    def rate_factor(self, group: str, step: int) -> float:
        """A short stage must learn faster than Splatfacto's rates allow; a full-length one keeps them."""
        haste = min(_MAX_HASTE, max(1.0, _REFERENCE_STEPS / (self.stop - self.start)) ** 0.37)
        if group == "means":  # Their own decay is steep already.
            return haste ** (1 + self.progress(step))
        if group in ("features_dc", "scales", "quats"):
            return haste ** (1 - 1.5 * self.progress(step))
        return haste ** (-1.5 * self.progress(step)) if group == "opacities" else 1.0
