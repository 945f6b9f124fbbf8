"""Recording work as a CUDA graph."""

import gc
from collections.abc import Callable
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")
_MOST_IDLE_BYTES = 2**30


def can_record(device: torch.device) -> bool:
    return device.type == "cuda"


class Recorder:
    """Its graphs share their working memory, so a result holds only until the next replay of any."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._pool: Any = None

    def rehearse(self, work: Callable[[], Result]) -> Result:
        """Runs it on the stream that records, where libraries then have their plans and workspaces ready."""
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        try:
            with torch.cuda.stream(self._stream):
                return work()
        finally:
            usual.wait_stream(self._stream)

    def record(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """Runs nothing on the device. Gives the replay, and the tensors that it fills."""
        device, graph = self._device, torch.cuda.CUDAGraph()
        # What earlier graphs held cannot be freed during a recording, and emptying the cache each time is slow.
        idle_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        if self._pool is None and idle_bytes > _MOST_IDLE_BYTES:
            torch.cuda.empty_cache()

        def capture() -> Result:
            # Other threads go on loading photos, saving, and fetching the viewer's frames.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                return work()
            finally:
                graph.capture_end()

        generator = torch.cuda.default_generators[self._stream.device.index]
        spare_state, collects = generator.clone_state(), gc.isenabled()
        gc.disable()  # Freeing a forgotten graph now would break the recording.
        try:
            result = self.rehearse(capture)
        except Exception:
            generator.graphsafe_set_state(spare_state)  # Its own may be left waiting for the recording to end.
            raise
        finally:
            if collects:
                gc.enable()
        self._pool = graph.pool()
        return graph.replay, result

    def start_over(self) -> None:
        """When its graphs are dropped. A pool only grows, so the next ones get another."""
        self._pool = None
