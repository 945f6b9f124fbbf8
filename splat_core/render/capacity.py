"""Sizing the lists of tile entries without asking the GPU how long they are."""

from dataclasses import dataclass

import torch
from jaxtyping import Int
from torch import Tensor

_ROOM, _LEAST_ROOM = 1.3, 1.1  # Over the most that a render has needed.
_SPARE = 4096
_FADING = 0.97  # Of an old peak at each refit, so that one photo's is kept until that photo comes round again.


@dataclass
class _Room:
    peak: Int[Tensor, ""]
    renders: int = 0
    entries: int = 0

    def fit(self, factor: float = 1.0) -> None:
        self.entries = int(_ROOM * factor * int(self.peak)) + _SPARE


class Capacity:
    """How many entries to list in a render of each size, learned from earlier ones.

    Too few cost time and never an entry: every tile then goes through the splats that were left off the lists.
    """

    def __init__(self, patience: int) -> None:
        """The first `patience` renders of each size wait for the device, and get just what they need."""
        self._patience = patience
        self._rooms: dict[tuple[int, int], _Room] = {}
        self.waits = 0

    def entries(self, size: tuple[int, int], needed: Int[Tensor, ""]) -> int:
        if size not in self._rooms:
            self._rooms[size] = _Room(needed.clone())
        room = self._rooms[size]
        torch.maximum(room.peak, needed, out=room.peak)
        if room.renders == self._patience:
            return room.entries
        room.renders, self.waits = room.renders + 1, self.waits + 1
        room.fit()
        return int(needed)

    def is_tight(self) -> bool:
        """Whether a render has run short of room, or nearly so. It waits for the device."""
        return any(_LEAST_ROOM * int(room.peak) > room.entries for room in self._rooms.values())

    def refit(self, growth: float = 1.0) -> None:
        """To the renders so far, for a scene that has grown by this factor since. It waits for the device."""
        for room in self._rooms.values():
            room.fit(max(growth, 1.0))
            room.peak.copy_(room.peak * _FADING)
