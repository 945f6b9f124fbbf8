"""The data manager: photos at their own size for training, cameras at the target size for everything else."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from splat_core.host.datamanager import SplatDataManager
from splatsure_ns.upsamplers.photo import Photo

if TYPE_CHECKING:
    from splatsure_ns.config import SplatsureDataManagerConfig


class _Photos(Sequence[Photo]):
    """Made on access, so that the photos need not all fit in memory."""

    def __init__(self, manager: SplatDataManager) -> None:
        self._manager = manager

    def __len__(self) -> int:
        return len(self._manager.capture.train)

    def __getitem__(self, index: int) -> Photo:  # type: ignore[override]
        frame, pixels = self._manager.capture.train[index], self._manager.train_pixels(index).to("cpu")
        return Photo(frame.path, pixels.rgb.contiguous(), pixels.mask, lambda path, scale: frame.read(scale, path).rgb)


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
        return _Photos(self)
