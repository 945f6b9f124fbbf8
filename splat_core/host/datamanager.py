"""The data manager that both methods build on."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
import tyro
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.configs.dataparser_configs import AnnotatedDataParserUnion
from nerfstudio.data.datamanagers.base_datamanager import DataManager
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanager, FullImageDatamanagerConfig

from splat_core.cache import BudgetCache, Prefetcher, preload
from splat_core.capture.digests import photo_digests
from splat_core.capture.image_files import ExifRule
from splat_core.capture.pixels import Pixels
from splat_core.device.image_cache import ImageCache
from splat_core.errors import UserError, exit_on_user_error
from splat_core.host.capture import MAX_SIDE, Capture, default_parser, load_capture
from splat_core.host.dataset import FrameDataset, cameras_of, read_best
from splat_core.host.format_1 import migrated_record
from splat_core.host.options import refuse
from splat_core.stored.record import CaptureRecord, thumbnails_of
from splat_core.stored.run import Run
from splat_core.view import View

_STEPS_AHEAD = 4  # Reading an image takes longer than a step on a GPU, so several are read at once.


@dataclass
class SplatDataManagerConfig(FullImageDatamanagerConfig):
    _target: type = field(default_factory=lambda: SplatDataManager)
    dataparser: AnnotatedDataParserUnion = field(default_factory=default_parser)
    exif: ExifRule = "auto"
    """Whether the poses describe a photo's stored pixels, or the photo after its EXIF turn. 'auto' tells from the
    camera's size, and stops where that cannot decide."""
    cache_gigabytes: float = 4.0
    """The host's memory for decoded images. What does not fit is read from disk a few steps ahead. A GPU holds some
    photos besides, in a small share of its free memory."""
    max_views: int = 20_000
    """Refuse a capture with more photos."""
    max_megapixels: float = 40.0
    """Refuse to work on larger images (8K video has 33)."""
    tied_to: tyro.conf.Suppress[Path | None] = None
    """The checkpoint, or folder of them, whose frame and split to keep."""
    # The host's cache settings, which `cache_gigabytes` replaces.
    cache_images: tyro.conf.Suppress[Literal["cpu", "gpu"]] = "gpu"
    cache_images_type: tyro.conf.Suppress[Literal["uint8", "float32"]] = "uint8"


class SplatDataManager(FullImageDatamanager):
    """Undistorted cameras from the start; photos decoded on demand. The datasets are for the host's commands."""

    config: SplatDataManagerConfig
    train_dataset: FrameDataset
    eval_dataset: FrameDataset

    @exit_on_user_error()
    def __init__(
        self,
        config: SplatDataManagerConfig,
        device: torch.device | str = "cpu",
        test_mode: Literal["test", "val", "inference"] = "val",
        world_size: int = 1,
        local_rank: int = 0,
        **kwargs: Any,
    ) -> None:
        # The parent's constructor runs the parser itself, which may prompt and picks other files.
        refuse(config, "Give the data parser a --downscale-factor instead.", camera_res_scale_factor=1.0)
        self.config, self.device, self.test_mode = config, device, test_mode
        self.world_size, self.local_rank = world_size, local_rank
        self.test_split = "val" if test_mode == "val" else "test"
        config.data = config.dataparser.data = Path(config.data or config.dataparser.data)
        self.capture = self.load_capture()
        self._announce()
        train, held_out, parsed = self.capture.train, self.capture.held_out, self.capture.parsed
        self._check_limits()
        self.train_dataparser_outputs = parsed
        self.make_datasets()
        self.cache = BudgetCache(int(config.cache_gigabytes * 1e9))
        self.images = ImageCache(torch.device(device), self.cache)
        self._photo_reads = Prefetcher(lambda index: train[index].read)
        self._order: Iterator[int] | None = None
        self.upcoming: deque[int] = deque(maxlen=1 + _STEPS_AHEAD)
        """The photos of this step and the next few."""
        self._eval_order = itertools.cycle(range(len(held_out)))
        DataManager.__init__(self)

    def make_datasets(self) -> None:
        capture = self.capture
        self.train_dataset = FrameDataset(capture.train, [], capture.parsed, self.output_scale)
        self.eval_dataset = FrameDataset(capture.held_out, capture.train, capture.parsed, self.output_scale)

    @property
    def output_scale(self) -> int:
        """How many times larger than the inputs renders and evaluations are."""
        return self.capture.record.scale

    def load_capture(self) -> Capture:
        return self.load_with(self.config.dataparser)

    def load_with(self, parser: Any) -> Capture:
        return load_capture(parser, MAX_SIDE, self.config.exif, self.test_split, self.stored_record(parser))

    def stored_record(self, parser: Any, max_side: int = MAX_SIDE, scale: int = 1) -> CaptureRecord | None:
        """That of the run being opened or resumed. Format 1 stored no sizes: the other arguments say what they were."""
        if (run := self.stored_run()) is None:
            return None
        return run.record or migrated_record(run, parser, max_side, self.config.exif, scale)

    def stored_run(self) -> Run | None:
        """The one being opened or resumed."""
        return Run.at(self.config.tied_to) if self.config.tied_to else None

    def check_photos(self) -> None:
        self.capture.record.check_photos(self.capture.train, self.config.dataparser.data)

    def check_resumable(self) -> None:
        """Before training. The order of the steps, and whatever was learned for each photo, count on all of them."""
        if missing := set(self.capture.record.split["train"]) - {frame.name for frame in self.capture.train}:
            raise UserError(
                f"{self.config.data} lacks {len(missing)} of this run's training photos, such as {min(missing)}. Put "
                "them back to train on, or start a new run without --load-dir."
            )
        self.check_photos()
        if not self.capture.record.thumbnails:
            record = replace(self.capture.record, thumbnails=thumbnails_of(self.capture.train))
            self.capture = replace(self.capture, record=record)
        self.note_sources(photo_digests(self.capture.train, self.capture.record.placement))

    def note_sources(self, digests: frozenset[str]) -> None:
        """Of photos that go into the scene."""
        self.capture = replace(self.capture, record=self.capture.record.with_sources(digests))

    def _announce(self) -> None:
        capture, first = self.capture, self.capture.train[0]
        is_resized = capture.record.factor != 1 and first.path == first.original
        held_out = {frame.name for frame in capture.held_out} - {frame.name for frame in capture.train}
        print(
            f"{len(capture.train)} training and {len(held_out)} held-out photos at "
            f"{first.size[0]}x{first.size[1]} from {first.path.parent}{', resized in memory' * is_resized}"
            f"{', split as the saved run has them' * (self.config.tied_to is not None)}.",
            *capture.notes,
            sep="\n",
        )

    def _check_limits(self) -> None:
        frames = self.capture.train + self.capture.held_out
        if len(frames) > self.config.max_views:
            raise UserError(
                f"{self.config.data} has {len(frames)} photos, over the limit of {self.config.max_views}. "
                "Use fewer, or raise --pipeline.datamanager.max-views."
            )
        largest = max(frames, key=lambda frame: frame.size[0] * frame.size[1])
        width, height = (side * self.output_scale for side in largest.size)
        if width * height > self.config.max_megapixels * 1e6:
            raise UserError(
                f"{largest.path} would be worked on at {width}x{height}, over the limit of "
                f"{self.config.max_megapixels:g} megapixels. Give the data parser a larger --downscale-factor, or "
                "raise --pipeline.datamanager.max-megapixels."
            )

    @cached_property
    def train_views(self) -> list[View]:
        """At input size, on the device."""
        return [frame.view().to(self.device) for frame in self.capture.train]

    def train_pixels(self, index: int) -> Pixels:
        """At input size, on the device."""
        return self.images.get(("photo", index), lambda: self._photo_reads.get(index).to(self.device))

    def read_every_photo(self) -> None:
        """Fills the cache, and finds a damaged file now and not halfway through training."""
        preload(self.train_pixels, range(len(self.capture.train)))
        preload(self.eval_item, range(len(self.capture.held_out)))

    def next_index(self, step: int) -> int:
        """Called once a step. A resumed run goes on in the order that the unbroken one would have had."""
        if self._order is None:
            epochs = itertools.chain.from_iterable(self.sample_train_cameras() for _ in itertools.count())
            self._order = itertools.islice(epochs, step, None)
            self.upcoming.extend(itertools.islice(self._order, _STEPS_AHEAD))
        self.upcoming.append(next(self._order))
        self._photo_reads.expect(index for index in self.upcoming if ("photo", index) not in self.images)
        return self.upcoming[0]

    def next_train(self, step: int) -> tuple[View, dict[str, Any]]:  # type: ignore[override]
        """A `View`, as slicing the host's `Cameras` costs as much as a small render."""
        index = self.next_index(step)
        return self.train_views[index], {"image_idx": index, "pixels": self.train_pixels(index)}

    def eval_item(self, index: int) -> tuple[Cameras, dict[str, Any]]:
        """A held-out camera and its truth: at the output size, or as near to it as a real photo exists."""
        frame = self.capture.held_out[index]
        scale = min(self.output_scale, frame.original_scale())
        camera = cameras_of([frame], scale).to(self.device)
        return camera, {"image_idx": index, "pixels": read_best(frame, scale).to(self.device), "scale": scale}

    @property
    def fixed_indices_eval_dataloader(self) -> Iterator[tuple[Cameras, dict[str, Any]]]:  # type: ignore[override]
        """Lazy, since the viewer reads every property as it starts."""
        return map(self.eval_item, range(len(self.capture.held_out)))

    def next_held_out_index(self) -> int:
        return next(self._eval_order)

    def get_train_rays_per_batch(self) -> int:
        width, height = self.capture.train[0].size
        return width * height
