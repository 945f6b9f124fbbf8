"""The data manager: photos at their own size for training, cameras at the target size for everything else."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from splat_core.cache import LazySequence
from splat_core.host.capture import Capture, load_capture
from splat_core.host.datamanager import SplatDataManager
from splat_core.images.resampling import Size
from splatsure_ns.upsamplers.interface import Photo

if TYPE_CHECKING:
    from splatsure_ns.config import SplatsureDataManagerConfig


class SplatsureDataManager(SplatDataManager):
    config: SplatsureDataManagerConfig

    def load_capture(self) -> Capture:
        """With no --downscale-factor, real pixels come first, and the scale is as much as then fits."""
        config, parser, limit = self.config, self.config.dataparser, self.config.max_target_side
        record = self.stored_record(parser, limit // config.scale, config.scale)
        capture = load_capture(parser, limit, config.exif, self.test_split, record, keep_pixels=True)
        side, scale, notes = max(max(frame.size) for frame in capture.train), config.scale, capture.notes
        fitting = max(config.fitting_scale(side), record.scale if record else 1)
        if self.chooses_scale and fitting < scale:
            scale = fitting
            notes += (
                f"The scale is {scale}, not {config.scale}, so that the photos keep their pixels within "
                f"--pipeline.datamanager.max-target-side {limit}. Raise that for a larger scene.",
            )
        return replace(capture, record=replace(capture.record, scale=scale), notes=notes)

    @property
    def chooses_scale(self) -> bool:
        """With a --downscale-factor, the scale is the user's."""
        return getattr(self.config.dataparser, "downscale_factor", None) is None

    def lower_scale(self, scale: int) -> None:
        self.config.scale = scale
        self.capture = replace(self.capture, record=replace(self.capture.record, scale=scale))
        self.make_datasets()
        self.train_dataset.image_scale = 1  # As the pipeline has it, for the viewer's thumbnails.

    @property
    def photo_sizes(self) -> list[Size]:
        return [frame.size for frame in self.capture.train]

    @cached_property
    def photos(self) -> Sequence[Photo]:
        """Made on access, so that they need not all fit in memory."""
        return LazySequence(len(self.capture.train), self._photo)

    def _photo(self, index: int) -> Photo:
        frame, pixels = self.capture.train[index], self.train_pixels(index)
        return Photo(frame.path, pixels.rgb, pixels.mask, lambda path, scale: frame.read(scale, path).rgb)
