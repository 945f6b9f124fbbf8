"""Stopping between steps, so that parameters and optimizers are saved in agreement."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist


class Interrupts:
    """Turns Ctrl-C, and the SIGTERM that schedulers and the host's launcher send, into one `KeyboardInterrupt`."""

    def __init__(self, world_size: int, device: str) -> None:
        self._world_size, self._device = world_size, device
        self.received: list[int] = []
        self.mid_step = False
        self.steps_remain = True

    @contextmanager
    def handled(self) -> Iterator[None]:
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
        previous = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def stop_if_asked(self) -> None:
        """After each step. Several processes stop at the same one, or the rest would wait for those that left."""
        asked = bool(self.received)
        if self._world_size > 1:
            dist.all_reduce(votes := torch.tensor(float(asked), device=self._device))
            asked = bool(votes)
        if asked:
            self.received = self.received or [signal.SIGTERM]
            raise KeyboardInterrupt

    def _receive(self, number: int, _: Any) -> None:
        insists = number == signal.SIGINT and number in self.received
        must_wait = bool(self.received) or self.mid_step or (self._world_size > 1 and self.steps_remain)
        self.received.append(number)
        if insists or not must_wait:
            raise KeyboardInterrupt
