"""Recording work as a CUDA graph."""

import gc
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")
_MOST_IDLE_BYTES = 2**28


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
        device, graph = self._stream.device, torch.cuda.CUDAGraph()
        if self._pool is None:
            self._pool = torch.cuda.graph_pool_handle()
            # What earlier graphs held cannot be freed during a recording, and emptying the cache each time is slow.
            if torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device) > _MOST_IDLE_BYTES:
                torch.cuda.empty_cache()

        def capture() -> Result:
            # Other threads go on loading photos, saving, and fetching the viewer's frames.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                return work()
            finally:
                graph.capture_end()

        generator = torch.cuda.default_generators[device.index]
        spare_state, collects = generator.clone_state(), gc.isenabled()
        gc.disable()  # Freeing a forgotten graph now would break the recording.
        try:
            result = self.rehearse(capture)
        except Exception:
            # When CUDA breaks a recording off, torch may leave the generator and the allocator waiting for its end.
            generator.graphsafe_set_state(spare_state)
            with suppress(AttributeError, RuntimeError):
                torch._C._cuda_endAllocateToPool(device.index, self._pool)
            raise
        finally:
            if collects:
                gc.enable()
        return graph.replay, result

    def start_over(self) -> None:
        """When its graphs are dropped. A pool only grows, so the next ones get another."""
        self._pool = None
