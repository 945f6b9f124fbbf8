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
    def __init__(self, make: Callable[[int], Example], first_seed: int, workers: int, capacity: int) -> None:
        self._make, self._capacity = make, capacity
        self._seeds = itertools.count(first_seed)
        self._executor = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,))
        self._pending = [self._executor.submit(_pickled, make, next(self._seeds)) for _ in range(2 * workers)]
        self._examples: list[Example] = []
        self.made = 0

    def draw(self) -> Example:
        while not self._examples or self._pending[0].done():
            self._examples = [*self._examples[1 - self._capacity :], pickle.loads(self._pending.pop(0).result())]
            self._pending.append(self._executor.submit(_pickled, self._make, next(self._seeds)))
            self.made += 1
        # Favouring the new evens out how often each is seen.
        return self._examples[int(len(self._examples) * random.random() ** 0.4)]

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


def _pickled(make: Callable[[int], object], seed: int) -> bytes:
    """As bytes, because tensors that cross processes hold a file descriptor each."""
    return pickle.dumps(make(seed))
