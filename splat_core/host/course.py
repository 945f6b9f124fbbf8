"""What the trainer asks of a method while it trains."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from splat_core.host.forecast import in_words

Result = TypeVar("Result")


@dataclass(frozen=True)
class Length:
    """Of a run. The steps count, and the minutes only choose them."""

    steps: int | None
    minutes: float | None


@dataclass(frozen=True)
class Job:
    first_step: int
    total_steps: int
    folder: Path
    """The run's."""
    optimizers: dict[str, torch.optim.Optimizer]
    reads_gradients: bool
    """Whether the host logs, accumulates or clips them."""


@dataclass
class Course:
    """A run from its first step to its last. This plain one leaves every step to the host."""

    job: Job
    has_changed_options: bool = False
    """They are then stored with the next checkpoint, and not for a run that fails all the same."""

    def progress(self, step: int) -> float:
        """How far the learning rates have decayed, from 0 to 1."""
        return step / self.job.total_steps

    def rate_factor(self, group: str, step: int) -> float:
        """Multiplies a parameter group's scheduled learning rate."""
        return 1.0

    def time_left(self, steps_done: int, step_seconds: float) -> str:
        """In words, given how long the latest steps took. It must not change the run."""
        return in_words((self.job.total_steps - steps_done) * step_seconds)

    def attempt(self, step: int, iteration: Callable[[], Result]) -> Result:
        """Around each step, whoever takes it."""
        return iteration()

    def with_room(self, work: Callable[[], Result]) -> Result:
        """For work on the scene that is safe to repeat if memory runs out."""
        return work()

    def free_working_memory(self) -> None:
        """Before work that needs as much as a step does."""

    def whole_step(self, step: int) -> tuple[Tensor, dict[str, Tensor], dict[str, Any]] | None:
        """The loss, its parts and the metrics, if it takes the step itself. None leaves that to the host."""
        return None

    def saves_after(self, step: int) -> bool:
        """Whether something slow or fragile comes next."""
        return False
