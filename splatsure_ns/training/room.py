"""Fitting a run to the GPU's memory: by a plan before it starts, and by giving things up if memory still runs out."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from jaxtyping import Int
from torch import Tensor

from splat_core.device.memory import available_bytes, release_memory, until_it_fits
from splat_core.errors import UserError
from splat_core.geometry.merging import distances_to_nearest
from splat_core.host.forecast import announce
from splatsure_ns.training.footprint import USABLE_SHARE, Footprint
from splatsure_ns.training.rows import drop_half_made_state, gathered, install, move, tensors_of

if TYPE_CHECKING:
    from splat_core.host.course import Job
    from splatsure_ns.datamanager import SplatsureDataManager
    from splatsure_ns.model import SplatsureModel

_CUT = 0.8
_STEPS_BETWEEN_FREE_TRIES = 200
_LEAST_SHARE = 1 / 8  # Of the scene. Better to stop than to ruin it for another program's passing need.
_FEWEST_PLANNED = 1000


class Room:
    """The budget of Gaussians and the scale are the run's own options, so a resumed run keeps what was decided."""

    def __init__(
        self, job: Job, model: SplatsureModel, data: SplatsureDataManager, fused: bool, keeps_budget: bool
    ) -> None:
        """Reads the photos, and plans for what they leave."""
        self._job, self._model, self._data, self._fused = job, model, data, fused
        self._device, self._most_gaussians, self._next_free_try = model.device, 0, 0
        until_it_fits(data.read_every_photo, self._move_photos_off)
        if self._device.type == "cuda" and (job.first_step == 0 or not keeps_budget):
            self._plan(keeps_budget)

    @property
    def budget(self) -> int:
        return self._model.config.max_gaussians or 0

    def for_upsampler(self) -> float:
        """In bytes, with the scene `parked`."""
        return USABLE_SHARE * available_bytes(self._device) - self._data.images.bytes_on_device

    @contextmanager
    def parked(self) -> Iterator[None]:
        """The scene waits in the host's memory."""
        move(self._tensors(), "cpu")
        release_memory()
        try:
            yield
        finally:
            until_it_fits(lambda: move(self._tensors(), self._device), self._move_photos_off)

    def make(self) -> None:
        """After memory ran out. What costs no quality goes first, and a passing shortage costs little."""
        model, data = self._model, self._data
        drop_half_made_state(self._job.optimizers)
        if model.step >= self._next_free_try:
            self._next_free_try = model.step + _STEPS_BETWEEN_FREE_TRIES
            announce("The GPU ran out of memory. Training goes on with its working memory cleared.")
            return
        if data.images.bytes_on_device:
            self._move_photos_off()
            return
        self._most_gaussians = max(self._most_gaussians, model.num_points)
        planned = self._footprint()
        fitted = planned.within(_CUT * planned.peak_bytes)
        if fitted.gaussians <= _LEAST_SHARE * self._most_gaussians:
            raise self._too_small()
        self._take(fitted)
        announce(f"The GPU ran out of memory. Training goes on with {_in_words(fitted)}.")
        if model.num_points > self.budget:
            self._thin_out()

    def _plan(self, keeps_budget: bool) -> None:
        wanted = self._footprint()
        allowed = USABLE_SHARE * available_bytes(self._device)
        fitted = wanted.within(allowed, keeps_scale=not self._data.chooses_scale)
        if fitted.gaussians < min(_FEWEST_PLANNED, wanted.gaussians):  # The user's scale leaves no room for a scene.
            fitted = wanted.within(allowed)
        if fitted.gaussians < min(_FEWEST_PLANNED, wanted.gaussians):
            raise self._too_small()
        self._take(fitted := replace(fitted, gaussians=wanted.gaussians) if keeps_budget else fitted)
        instead = f" It has no room for {_in_words(wanted)}." * (fitted != wanted)
        print(f"The GPU holds {_in_words(fitted)}, in about {fitted.peak_bytes / 2**30:.1f} GB.{instead}")

    def _take(self, fitted: Footprint) -> None:
        self._model.config.max_gaussians = fitted.gaussians
        if fitted.scale < self._data.output_scale:
            self._data.lower_scale(fitted.scale)

    def _footprint(self) -> Footprint:
        data, degree = self._data, self._model.config.sh_degree or 0
        pixels = max(width * height for width, height in data.photo_sizes)
        return Footprint(self.budget, degree, pixels, data.output_scale, self._fused, data.images.bytes_on_device)

    def _too_small(self) -> UserError:
        width, height = max(self._data.photo_sizes)
        return UserError(
            f"The GPU's {available_bytes(self._device) / 2**30:.1f} GB of free memory are too little for photos of "
            f"{width}x{height}. Close other programs that use it and run this again, give smaller photos, or train on "
            "the CPU by setting CUDA_VISIBLE_DEVICES=-1."
        )

    def _tensors(self) -> list[Tensor]:
        return tensors_of(self._model.gauss_params, self._job.optimizers)

    def _move_photos_off(self) -> None:
        if not self._data.images.bytes_on_device:
            raise self._too_small()
        self._data.images.leave_device()
        announce("The GPU ran out of memory. Training goes on with the photos in the host's memory.")

    def _thin_out(self) -> None:
        model, optimizers = self._model, self._job.optimizers
        with self.parked():
            rows = self._most_visible(self.budget)
            install(model.gauss_params, optimizers, gathered(model.gauss_params, optimizers, rows, len(rows)))
        model.densifier.reset(model.means)
        model.update_smoothing(self._data.train_views)

    @torch.no_grad()
    def _most_visible(self, count: int) -> Int[Tensor, " count"]:
        """By how much of the nearest camera's picture each could cover."""
        stored = self._model.gauss_params
        eyes = torch.stack([view.position for view in self._data.train_views]).cpu()
        distances = distances_to_nearest(stored["means"].nan_to_num(), eyes)
        areas = stored["scales"].topk(2).values.sum(1).exp()
        covered = stored["opacities"][:, 0].sigmoid() * areas / distances**2
        return covered.nan_to_num(0.0).topk(count).indices.sort().values


def _in_words(footprint: Footprint) -> str:
    return f"up to {footprint.gaussians:,} Gaussians at {footprint.scale}x"
