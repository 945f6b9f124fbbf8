"""Bounding what is held in memory."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeVar


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Item = TypeVar("Item", bound=_Sized)


class BudgetCache:
    """Keeps what comes first and reloads the rest: training visits every photo equally, so eviction gains nothing."""

    def __init__(self, budget_bytes: int) -> None:
        self.free_bytes = budget_bytes
        self._items: dict[Hashable, Any] = {}

    def get(self, key: Hashable, load: Callable[[], Item]) -> Item:
        if key in self._items:
            return self._items[key]
        item = load()
        if item.nbytes <= self.free_bytes:
            self.free_bytes -= item.nbytes
            self._items[key] = item
        return item


class LazySequence(Sequence[Any]):
    """Holds no item: each access makes one."""

    def __init__(self, count: int, make: Callable[[int], Any]) -> None:
        self._indices, self._make = range(count), make

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._indices[index]
        return [self._make(each) for each in chosen] if isinstance(chosen, range) else self._make(chosen)
