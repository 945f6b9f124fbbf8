"""The data manager that both methods build on."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
import tyro
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.configs.dataparser_configs import AnnotatedDataParserUnion
from nerfstudio.data.datamanagers.base_datamanager import DataManager
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanager, FullImageDatamanagerConfig
from nerfstudio.utils.rich_utils import CONSOLE

from splat_core.cache import BudgetCache
from splat_core.capture.image_files import ExifRule
from splat_core.capture.pixels import Pixels
from splat_core.errors import UserError
from splat_core.host.capture import Capture, default_parser, load_capture
from splat_core.host.dataset import FrameDataset, cameras_of, read_best
from splat_core.host.options import refuse
from splat_core.view import View


@dataclass
class SplatDataManagerConfig(FullImageDatamanagerConfig):
    _target: type = field(default_factory=lambda: SplatDataManager)
    dataparser: AnnotatedDataParserUnion = field(default_factory=default_parser)
    exif: ExifRule = "auto"
    """Whether the poses describe a photo's stored pixels, or the photo after its EXIF turn. 'auto' tells from the
    camera's size, and stops where that cannot decide."""
    cache_gigabytes: float = 4.0
    """Memory, on the training device, for decoded images. What does not fit is read from disk when needed."""
    max_views: int = 20_000
    """Refuse a capture with more photos."""
    max_megapixels: float = 40.0
    """Refuse to work on larger images (8K video has 33)."""
    # The host's cache settings, which `cache_gigabytes` replaces.
    cache_images: tyro.conf.Suppress[Literal["cpu", "gpu"]] = "gpu"
    cache_images_type: tyro.conf.Suppress[Literal["uint8", "float32"]] = "uint8"


class SplatDataManager(FullImageDatamanager):
    """Undistorted cameras from the start; photos decoded on demand. The datasets are for the host's commands."""

    config: SplatDataManagerConfig
    train_dataset: FrameDataset
    eval_dataset: FrameDataset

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
        train, held_out, parsed = self.capture.train, self.capture.held_out, self.capture.parsed
        self._check_limits()
        self.train_dataparser_outputs = parsed
        self.train_dataset = FrameDataset(train, [], parsed, self.output_scale)
        self.eval_dataset = FrameDataset(held_out, train, parsed, self.output_scale)
        self.cache = BudgetCache(int(config.cache_gigabytes * 1e9))
        self._order: Iterator[int] | None = None
        self._eval_order = itertools.cycle(range(len(held_out)))
        DataManager.__init__(self)

    @property
    def output_scale(self) -> int:
        """How many times larger than the inputs renders and evaluations are."""
        return 1

    @property
    def max_input_side(self) -> int:
        """With no --downscale-factor, larger photos are replaced by smaller ones."""
        return 1600

    def load_capture(self) -> Capture:
        parser = self.config.dataparser
        capture = load_capture(parser, self.max_input_side, self.config.exif, self.test_split)
        first = capture.train[0]
        source = f"{first.path.parent}{', resized in memory' * (capture.factor != 1 and first.path == first.original)}"
        CONSOLE.print(
            f"{len(capture.train)} training and {len(capture.held_out)} held-out photos at "
            f"{first.size[0]}x{first.size[1]} from {source}.",
            markup=False,
        )
        return capture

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
        return self.cache.get(("photo", index), lambda: self.capture.train[index].read().to(self.device))

    def read_every_photo(self) -> None:
        """Fills the cache, and finds a damaged file now and not halfway through training."""
        for index in range(len(self.capture.train)):
            self.train_pixels(index)
        for index in range(len(self.capture.held_out)):
            self.eval_item(index)

    def next_index(self, step: int) -> int:
        """Called once a step. A resumed run goes on in the order that the unbroken one would have had."""
        if self._order is None:
            epochs = itertools.chain.from_iterable(self.sample_train_cameras() for _ in itertools.count())
            self._order = itertools.islice(epochs, step, None)
        return next(self._order)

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
