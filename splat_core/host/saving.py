"""When checkpoints are due, and writing them while training goes on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from time import monotonic
from typing import Any

from torch import Tensor

from splat_core.stored.checkpoints import all_checkpoints, checkpoint_path, write_checkpoint

_PAUSE_SHARE, _WRITING_SHARE = 0.02, 0.05  # Of a run's time: what training may stand still for, and the disk be busy.
_SHORTEST_SECONDS = 30.0  # A command that opens a live run has this long before its checkpoint may go.
_LONGEST_SECONDS = 900.0  # One slow save, as when a laptop sleeps through it, must not be the last.


def seconds_between_saves(pause_seconds: float, writing_seconds: float) -> float:
    affordable = max(pause_seconds / _PAUSE_SHARE, writing_seconds / _WRITING_SHARE)
    return min(max(_SHORTEST_SECONDS, affordable), _LONGEST_SECONDS)


class Saver:
    """Writes one checkpoint at a time, on another thread."""

    def __init__(self, folder: Path, only_latest: bool) -> None:
        self._folder, self._only_latest = folder, only_latest
        self._pool = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None
        self._due_at = monotonic() + _SHORTEST_SECONDS

    def is_due(self) -> bool:
        return (self._writing is None or self._writing.done()) and monotonic() >= self._due_at

    def has_failed(self) -> bool:
        return self._writing is not None and self._writing.done() and self._writing.exception() is not None

    def save(self, step: int, gather_state: Callable[[], dict[str, Any]]) -> None:
        """Returns once the state is copied. It first waits for the last write, so that only one copy is ever held."""
        self._wait()
        began = monotonic()
        snapshot = _snapshot(gather_state())
        self._writing = self._pool.submit(self._write, step, snapshot, began, monotonic() - began)

    def finish(self) -> None:
        """Returns once the last checkpoint is on disk, or raises what kept it from there."""
        if self._writing is not None:
            self._wait()
            self._remove_older()

    def _wait(self) -> None:
        if self._writing is not None:
            self._writing.result()

    def _write(self, step: int, snapshot: dict[str, Any], began: float, pause_seconds: float) -> None:
        # Only now, as ns-export on a live run names its checkpoint some seconds before it opens it.
        self._remove_older()
        write_checkpoint(checkpoint_path(self._folder, step), snapshot)
        self._due_at = began + seconds_between_saves(pause_seconds, monotonic() - began - pause_seconds)

    def _remove_older(self) -> None:
        if self._only_latest:
            for older in all_checkpoints(self._folder)[:-1]:
                older.unlink(missing_ok=True)


def _snapshot(state: Any) -> Any:
    """A copy that later steps cannot change. It is on the CPU, so the writing thread makes no CUDA call."""
    if isinstance(state, Tensor):
        return state.detach().to("cpu", copy=True)
    if isinstance(state, dict):
        return {key: _snapshot(value) for key, value in state.items()}
    if isinstance(state, list | tuple):
        return type(state)(map(_snapshot, state))
    return state
