"""Sizing the lists of tile entries without asking the GPU how long they are."""

from dataclasses import dataclass

import torch
from jaxtyping import Int
from torch import Tensor

SORTED_AT_ONCE = 2**23
"""Of the entries. Sorting takes 32 bytes for each, and a 4K view can have 100 million."""
_ROOM, _LEAST_ROOM = 1.3, 1.1  # Over the most that a render has needed.
_SPARE = 4096


@dataclass
class _Room:
    peak: Int[Tensor, ""]
    """In the present round."""
    earlier_peak: int = 0
    renders: int = 0
    entries: int = 0

    def fit(self) -> None:
        self.entries = int(_ROOM * max(int(self.peak), self.earlier_peak)) + _SPARE


class Capacity:
    """How many entries to list in a render of each size, learned from earlier ones.

    With too few, every tile goes through the splats that were left off the lists. If those are too many for that, the
    picture lacks the farthest, and gives no gradient.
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

    def refit(self, growth: float, ends_round: bool) -> None:
        """To this round's renders and the last one's, for a scene that has just grown by this factor.

        A round must be long enough to hold every view. It waits for the device.
        """
        growth = max(growth, 1.0)
        for room in self._rooms.values():
            peak, room.earlier_peak = int(growth * int(room.peak)), int(growth * room.earlier_peak)
            if ends_round:
                peak, room.earlier_peak = 0, peak
            room.peak.fill_(peak)
            room.fit()
