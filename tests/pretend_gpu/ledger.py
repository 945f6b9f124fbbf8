"""Which storages are on the pretend device, and how much they hold."""

import math
import traceback
import weakref
from pathlib import Path

import torch


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def is_on_gpu(value):
    return isinstance(value, torch.Tensor) and hasattr(storage_of(value), "is_on_gpu")


class Ledger:
    def __init__(self):
        self.held = self.peak = 0
        self.limit = math.inf
        self.refusals = 0
        """How often memory has run out."""
        self.fails_in = 0
        """At which allocation from now it will, whatever the limit."""
        self.is_recording = False
        self.faults = set()
        """What CUDA would have refused, and where."""

    def admit(self, tensor):
        storage = storage_of(tensor)
        if hasattr(storage, "is_on_gpu") or storage.device.type != "cpu":
            return tensor
        size = storage.nbytes()
        self.fails_in -= 1
        if self.fails_in == 0 or self.held + size > self.limit:
            self.refusals += 1
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
        storage.is_on_gpu = True
        self.held += size
        self.peak = max(self.peak, self.held)
        weakref.finalize(storage, self._release, size)
        return tensor

    def _release(self, size):
        self.held -= size

    def note(self, fault):
        elsewhere = (str(Path(__file__).parent), str(Path(torch.__file__).parent))
        *_, caller = (frame for frame in traceback.extract_stack() if not frame.filename.startswith(elsewhere))
        self.faults.add(f"{fault}, at {caller.filename}:{caller.lineno}")
