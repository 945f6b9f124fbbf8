"""Giving the network as many crops at once as the GPU's memory holds."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from splat_core.device.memory import available_bytes, release_memory
from splatsure_ns.upsamplers.interface import Images
from splatsure_ns.upsamplers.tiles.painting import Crop

_MOST_CROPS = 16  # An interruption loses the batch in hand.
_USABLE_MEMORY = 0.8  # The rest is for fragmentation, cuDNN's workspaces and other programs.


class Batcher:
    """Starts with one crop, and sizes each batch by the memory that the earlier ones took."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._allowed_pixels, self._ceiling = 0.0, math.inf

    def run(self, enlarge: Callable[[list[Crop]], list[Images]], crops: Iterator[Crop]) -> dict[Crop, Images]:
        """The results for the first crop, and for as many of those after it as fit."""
        batch = self._filled(crops)
        while True:
            try:
                results = dict(zip(batch, enlarge(batch), strict=True))
            except RuntimeError:  # cuDNN and cuBLAS run out of memory in their own words. Any other fault recurs.
                if len(batch) == 1:
                    raise
            else:
                fitting = _pixels(batch) * _headroom(self._device)
                self._allowed_pixels = min(self._ceiling, max(self._allowed_pixels, fitting))
                return results
            release_memory()  # Not in the handler, whose traceback holds the batch's tensors.
            self._allowed_pixels = self._ceiling = _pixels(batch) / 2
            batch = self._filled(iter(batch))

    def _filled(self, crops: Iterator[Crop]) -> list[Crop]:
        batch = [next(crops)]
        while len(batch) < _MOST_CROPS and _pixels(batch) < self._allowed_pixels:
            if (crop := next(crops, None)) is None or _pixels([*batch, crop]) > self._allowed_pixels:
                break
            batch.append(crop)
        return batch


def _pixels(batch: list[Crop]) -> int:
    return sum(crop.tile.network_pixels for crop in batch)


def _headroom(device: torch.device) -> float:
    """How many times over the free memory holds the last batch, at least: the peak may be older than the batch."""
    if device.type != "cuda":
        return 0.0  # Batches round differently, and a CPU's resumed run must end bit for bit as an unbroken one.
    held = torch.cuda.memory_allocated(device)
    return _USABLE_MEMORY * (available_bytes(device) - held) / max(1, torch.cuda.max_memory_allocated(device) - held)


@contextmanager
def untuned_convolutions() -> Iterator[None]:
    """ns-train has cuDNN try out its algorithms on each new shape, and few of our shapes come again."""
    tuned = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = False  # `cudnn.flags` would also reset every other setting, TF32 included.
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = tuned
