"""Keeping loaded items in memory up to a budget."""

from collections.abc import Callable, Hashable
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
