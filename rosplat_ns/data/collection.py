"""What a data set of many scenes offers."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from rosplat_ns.data.sample import Sample
from rosplat_ns.data.scene import Sizing
from rosplat_ns.data.stream import Source


class Recent:
    """Keeps a function's last few results. It reaches a spawned worker process empty, where `lru_cache` cannot go."""

    def __init__(self, load: Callable[[Any], Any], size: int) -> None:
        self._recipe, self.get = (load, size), lru_cache(size)(load)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, self._recipe


class Collection(Source):
    held_out: Sequence[str]
    """The scenes that are never trained on, in the order in which they are quickest to read. The first is shown."""
    sizing: Sizing
    """Set once the backbone is known, before any sample is read."""

    @abstractmethod
    def evaluation_samples(self, name: str) -> list[Sample]:
        """Always the same for one held-out scene. May raise `UnsuitableSample`."""
