"""The data manager: photos at their own size for training, cameras at the target size for everything else."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from splat_core.cache import LazySequence
from splat_core.host.datamanager import SplatDataManager
from splatsure_ns.upsamplers.interface import Photo

if TYPE_CHECKING:
    from splatsure_ns.config import SplatsureDataManagerConfig


class SplatsureDataManager(SplatDataManager):
    config: SplatsureDataManagerConfig

    @property
    def output_scale(self) -> int:
        return self.config.scale

    @property
    def max_input_side(self) -> int:
        return self.config.max_target_side // self.config.scale

    @cached_property
    def photos(self) -> Sequence[Photo]:
        """Made on access, so that they need not all fit in memory."""
        return LazySequence(len(self.capture.train), self._photo)

    def _photo(self, index: int) -> Photo:
        frame, pixels = self.capture.train[index], self.train_pixels(index)
        return Photo(frame.path, pixels.rgb, pixels.mask, lambda path, scale: frame.read(scale, path).rgb)
