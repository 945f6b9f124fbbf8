"""Loading many items, with a bound on what is held in memory."""

import itertools
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Generic, Protocol, TypeVar

from splat_core.progress import progress


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Item = TypeVar("Item", bound=_Sized)
Loaded = TypeVar("Loaded")
_BUDGET_LOCK = threading.Lock()  # Not in the cache itself, which must pickle for worker processes.
_MOST_THREADS = 8  # Each holds a decoded photo.


class BudgetCache:
    """Keeps what comes first and reloads the rest: training visits every photo equally, so eviction gains nothing."""

    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = self.free_bytes = budget_bytes
        self._items: dict[Hashable, Any] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._items

    def __getitem__(self, key: Hashable) -> Any:
        return self._items[key]

    def get(self, key: Hashable, load: Callable[[], Item]) -> Item:
        if key in self._items:
            return self._items[key]
        item = load()
        with _BUDGET_LOCK:
            if key not in self._items and item.nbytes <= self.free_bytes:
                self.free_bytes -= item.nbytes
                self._items[key] = item
        return item

    def forget(self, key: Hashable) -> None:
        if key in self._items:
            self.free_bytes += self._items.pop(key).nbytes


class Prefetcher(Generic[Loaded]):
    """Reads on other threads what will soon be asked for.

    `reader` runs on the caller's thread, and gives the function that does the reading. That one must leave CUDA alone:
    a call from another thread can break the recording of a graph.
    """

    def __init__(self, reader: Callable[[int], Callable[[], Loaded]]) -> None:
        self._reader, self._pool = reader, ThreadPoolExecutor(_threads(), "prefetch")
        self._expected: dict[int, Future[Loaded]] = {}

    def expect(self, indices: Iterable[int]) -> None:
        """Holds these and no others."""
        self._expected = {
            index: self._expected.get(index) or self._pool.submit(self._reader(index))
            for index in dict.fromkeys(indices)
        }

    def get(self, index: int) -> Loaded:
        """A failed read raises here."""
        future = self._expected.get(index)
        return future.result() if future else self._reader(index)()


class LazySequence(Sequence[Any]):
    """Holds no item: each access makes one."""

    def __init__(self, count: int, make: Callable[[int], Any]) -> None:
        self._indices, self._make = range(count), make

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._indices[index]
        return [self._make(each) for each in chosen] if isinstance(chosen, range) else self._make(chosen)


def _threads() -> int:
    return min(_MOST_THREADS, os.cpu_count() or 1)


@contextmanager
def thread_pool() -> Iterator[ThreadPoolExecutor]:
    """Ctrl-C does not wait for the jobs that have not begun."""
    pool = ThreadPoolExecutor(_threads())
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def load_all(load: Callable[[Any], Loaded], keys: Sequence[Any], title: str = "Loading photos") -> Iterator[Loaded]:
    """In order, on several threads, with a progress bar if it takes a while."""
    threads = _threads()
    with thread_pool() as pool:
        batches = (keys[start : start + 2 * threads] for start in range(0, len(keys), 2 * threads))
        loaded = itertools.chain.from_iterable(pool.map(load, batch) for batch in batches)
        yield from progress(loaded, title, len(keys))


def preload(load: Callable[[Any], object], keys: Sequence[Any]) -> None:
    """For the sake of a cache or a check, keeping nothing."""
    for _ in load_all(load, keys):
        pass
