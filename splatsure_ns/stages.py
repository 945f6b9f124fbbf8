"""Where a step lies in its stage, and what is due there."""

from dataclasses import dataclass

REFERENCE_STEPS = 30_000
"""Splatfacto's step options are meant for a run of this length; a stage scales them to its own."""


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
        return round(reference_steps * (self.stop - self.start) / REFERENCE_STEPS)
