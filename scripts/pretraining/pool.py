"""Generated examples, made by other processes as fast as they can and drawn at random as often as needed."""

import itertools
import multiprocessing
import pickle
import random
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Generic, TypeVar

import torch

Example = TypeVar("Example")


class ExamplePool(Generic[Example]):
    """With no workers, this process makes an example itself at every `reuse`th draw."""

    def __init__(
        self, make: Callable[[int], Example], first_seed: int, workers: int, capacity: int, reuse: int
    ) -> None:
        self._make, self._capacity, self._reuse = make, capacity, reuse
        self._seeds, self._draws = itertools.count(first_seed), itertools.count()
        context = multiprocessing.get_context("spawn")
        self._executor = ProcessPoolExecutor(max(1, workers), context, torch.set_num_threads, (1,))
        self._pending = [self._executor.submit(_pickled, make, next(self._seeds)) for _ in range(2 * workers)]
        self._examples: list[Example] = []
        self.made = 0

    def draw(self) -> Example:
        if not self._pending and next(self._draws) % self._reuse == 0:
            self._add(self._make(next(self._seeds)))
        while self._pending and (not self._examples or self._pending[0].done()):
            self._add(pickle.loads(self._pending.pop(0).result()))
            self._pending.append(self._executor.submit(_pickled, self._make, next(self._seeds)))
        # Favouring the new evens out how often each is seen.
        return self._examples[int(len(self._examples) * random.random() ** 0.4)]

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _add(self, example: Example) -> None:
        self._examples = [*self._examples[1 - self._capacity :], example]
        self.made += 1


def _pickled(make: Callable[[int], object], seed: int) -> bytes:
    """As bytes, because tensors that cross processes hold a file descriptor each."""
    return pickle.dumps(make(seed))
