"""Telling the user, early on, how long a run will take."""

import statistics
from collections.abc import Callable

import nerfstudio.configs.base_config  # noqa: F401 (the host's `writer` cannot be imported before it)
from nerfstudio.utils import writer

_FEWEST_STEPS, _ENOUGH_STEPS, _ENOUGH_SECONDS = 3, 30, 3.0


class Forecast:
    def __init__(self, steps: int, describe: Callable[[float], str]) -> None:
        """`describe` turns the seconds of a step into the time that is left."""
        self._enough_steps, self._describe = min(_ENOUGH_STEPS, max(_FEWEST_STEPS, steps // 10)), describe
        self._seconds: list[float] | None = []

    def add_step(self, seconds: float) -> None:
        if self._seconds is None:
            return
        self._seconds.append(seconds)
        settled = self._seconds[1:]  # The first step compiles and allocates.
        if len(self._seconds) >= self._enough_steps or (len(settled) > 1 and sum(settled) > _ENOUGH_SECONDS):
            announce(f"This run will take roughly {self._describe(statistics.median(settled))}.")
            self._seconds = None


def in_words(seconds: float) -> str:
    size, unit = (3600, "hours") if seconds >= 7200 else (60, "minutes") if seconds >= 90 else (1, "seconds")
    return f"{max(2, round(seconds / size))} {unit}"


def announce(text: str) -> None:
    """The host redraws its progress table over the last lines printed, so it gets blank ones."""
    tables = [each for each in writer.EVENT_WRITERS if isinstance(each, writer.LocalWriter) and each.has_printed]
    print(text + "\n" * sum(len(table.past_mssgs) for table in tables), flush=True)
