"""A run's upsampler: settled and tried before the first step, and given the GPU between the stages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

import torch

from splat_core.errors import UserError, first_line
from splatsure_ns.photos.flaws import Flaws
from splatsure_ns.upsamplers import SrImage, UpsamplerConfig, Upscaler, choose_upscaler
from splatsure_ns.upsamplers.config import AUTO, BUILTIN, TURBO
from splatsure_ns.upsamplers.interface import ByteImage, WeightMaps
from splatsure_ns.upsamplers.rehearsal import rehearsed

if TYPE_CHECKING:
    from splatsure_ns.datamanager import SplatsureDataManager
    from splatsure_ns.training.room import Room


class Upsampling:
    """An `Upscaler`. What it settles goes into the run's own options."""

    def __init__(self, config: UpsamplerConfig, data: SplatsureDataManager, flaws: Flaws, room: Room) -> None:
        self._config, self._data, self._flaws, self._room = config, data, flaws, room
        self._is_on_gpu = torch.device(data.device).type == "cuda"
        self._is_named = config.name != AUTO

    def settle(self) -> None:
        config = self._config
        config.name = config.name if self._is_named else TURBO
        if not config.kind().diffuses:
            return self.check()
        room = self._room.for_upsampler() if self._is_on_gpu else math.inf
        try:
            with self._given_the_gpu():
                config.tile_size = rehearsed(
                    config, self._built, self._data.output_scale, room, self._is_named
                ).tile_size
        except UserError as error:
            if not self.falls_back(error):
                raise

    def falls_back(self, error: UserError) -> bool:
        """To the built-in upsampler, unless the user has named this one."""
        if self._is_named or self._config.name == BUILTIN:
            return False
        print(f"The upsampler is {BUILTIN}, not {self._config.name}. {first_line(error)}")
        self._config.name = BUILTIN
        self.check()
        return True

    def keep_tiles_of(self, earlier_scale: int) -> None:
        """Their size in output pixels, below which a diffusion model cannot go."""
        if (side := self._config.tile_size) is not None:
            self._config.tile_size = (side + 1) * earlier_scale // self._data.output_scale

    @property
    def flaws_left(self) -> Flaws | None:
        """None for an upsampler that has learned to undo them: holding it to the photos would hand them back."""
        is_restored = self._config.kind().restores and (self._flaws.blur or self._flaws.jpeg)
        return None if is_restored else self._flaws

    def check(self) -> None:
        self._built(self._config).check()

    def whole(self, index: int) -> ByteImage:
        with self._given_the_gpu():
            return self._built(self._config).whole(index)

    def upscale(self, weights: WeightMaps | None = None) -> Sequence[SrImage]:
        with self._given_the_gpu():
            return self._built(self._config).upscale(weights)

    def _given_the_gpu(self) -> AbstractContextManager[None]:
        return self._room.parked() if self._is_on_gpu and self._config.kind().diffuses else nullcontext()

    def _built(self, config: UpsamplerConfig) -> Upscaler:
        data = self._data
        return choose_upscaler(config, data.photos, data.output_scale, data.device, self._flaws)
