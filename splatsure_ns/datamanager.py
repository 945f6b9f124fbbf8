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

USUAL_SCALE = 4


class SplatsureDataManager(SplatDataManager):
    config: SplatsureDataManagerConfig
    chooses_scale: bool
    """Whether a plan may lower it. With a --downscale-factor, it is the user's."""

    def load_capture(self) -> Capture:
        """With no --downscale-factor, real pixels come first, and the scale is as much as then fits."""
        config, parser, limit = self.config, self.config.dataparser, self.config.max_target_side
        run = self.stored_run()
        scale = asked = config.scale or (run.record.scale if run and run.record else USUAL_SCALE)
        record = self.stored_record(parser, limit // asked, asked)
        capture = load_capture(parser, limit, config.exif, self.test_split, record, keep_pixels=True)
        self.chooses_scale = self._has_no_factor and config.scale is None
        side, notes = max(max(frame.size) for frame in capture.train), capture.notes
        fitting = max(config.fitting_scale(side), record.scale if record else 1)
        if self._has_no_factor and fitting < asked:
            scale = fitting
        if scale < asked and (config.scale or not self.chooses_size):  # Else the plan decides, and says so.
            notes += (
                f"The scale is {scale}, not {asked}, so that the photos keep their pixels within "
                f"--pipeline.datamanager.max-target-side {limit}. Raise that for a larger scene.",
            )
        return replace(capture, record=replace(capture.record, scale=scale), notes=notes)

    @property
    def chooses_size(self) -> bool:
        """Whether a plan may shrink the photos."""
        return self._has_no_factor and self.config.max_target_side == type(self.config).max_target_side

    @property
    def _has_no_factor(self) -> bool:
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
