"""The endless, repeatable sequence of training samples."""

import os
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch.utils.data import DataLoader, Dataset

from rosplat_ns.data.options import SamplingConfig
from rosplat_ns.data.sample import Sample
from rosplat_ns.data.scene import ScenePhotos
from rosplat_ns.inputs.images import check_inputs
from splat_core.errors import UserError

OPEN_GROUPS = 8
"""Scenes are shuffled within so many groups at a time, which bounds the files that are open."""
ATTEMPTS = 64


class UnsuitableSample(UserError):
    """Another scene or other views must be taken."""


@dataclass(frozen=True)
class Request:
    inputs: int
    targets: int
    most_inputs: int
    step: int
    generator: torch.Generator


class Source(ABC):
    """Scenes to train on."""

    groups: Sequence[Sequence[str]]
    """The scenes' names, with those that are read together in one group. An epoch draws one sample for each entry."""

    @abstractmethod
    def draw(self, name: str, request: Request) -> Sample: ...


class OneScene(Source):
    groups = [[""]]

    def __init__(self, scene: ScenePhotos, among: Sequence[int]) -> None:
        self.scene, self.among = scene, among

    def draw(self, name: str, request: Request) -> Sample:
        return self.scene.draw(request.inputs, request.targets, request.generator, self.among)


@contextmanager
def unsuitable_on_error() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UnsuitableSample(str(error)) from error


@unsuitable_on_error()
def check_suitable(sample: Sample) -> Sample:
    check_inputs(sample.inputs)
    return sample


def _leave_process_group(_: int) -> None:
    """A worker must outlive a Ctrl-C or a SIGTERM to the group, or the step that is to be saved could not finish."""
    if hasattr(os, "setpgrp"):
        os.setpgrp()


class SampleStream(Dataset):
    """A sample depends on its number alone. So a resumed run, and any split among processes, sees the same batches."""

    def __init__(self, source: Source, config: SamplingConfig, seed: int, world_size: int = 1) -> None:
        self.source, self.config, self.seed = source, config, seed
        self.per_step = config.batch_size * world_size
        self.per_epoch = sum(map(len, source.groups))
        self._order: tuple[int, list[str]] = (-1, [])

    def read(self, steps: range, rank: int = 0, workers: int = 0) -> Iterator[Sample]:
        """One process's samples for these steps."""
        size = self.config.batch_size
        numbers = (step * self.per_step + rank * size + place for step in steps for place in range(size))
        return iter(
            DataLoader(
                self,
                batch_size=None,
                sampler=numbers,
                num_workers=workers,
                generator=torch.Generator(),
                worker_init_fn=_leave_process_group,
            )
        )

    def __getitem__(self, number: int) -> Sample:
        step, (epoch, place) = number // self.per_step, divmod(number, self.per_epoch)
        seed = random.Random(f"{self.seed} sample {number}").getrandbits(63)
        # One view count for the whole step, so that no process waits for another.
        inputs = random.Random(f"{self.seed} step {step}").randint(*self.config.views)
        request = Request(inputs, self.config.targets, self.config.views[1], step, torch.Generator().manual_seed(seed))
        names = self._names(epoch)
        reasons: list[str] = []
        for attempt in range(ATTEMPTS):
            try:
                sample = check_suitable(self.source.draw(names[(place + attempt) % len(names)], request))
            except UserError as error:  # One bad scene among thousands must not end a run, nor each resumed one.
                reasons.append(str(error))
            else:
                return replace(sample, seed=seed, skipped=tuple(reasons))
        raise UserError(f"{ATTEMPTS} training samples in a row were unusable. The last: {reasons[-1]}")

    def _names(self, epoch: int) -> list[str]:
        if self._order[0] != epoch:
            shuffler = random.Random(f"{self.seed} epoch {epoch}")
            groups, names = shuffler.sample(self.source.groups, len(self.source.groups)), []
            for start in range(0, len(groups), OPEN_GROUPS):
                window = [name for group in groups[start : start + OPEN_GROUPS] for name in group]
                names += shuffler.sample(window, len(window))
            self._order = epoch, names
        return self._order[1]
