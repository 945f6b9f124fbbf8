"""One capture, a folder of captures, or chunks: nerfstudio's commands see one scene, and training sees them all."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from rosplat_ns.data.captures import CaptureFolder, find_captures
from rosplat_ns.data.chunks import ChunkFolder, holds_chunks
from rosplat_ns.data.collection import Collection
from rosplat_ns.data.options import ChunkConfig, SamplingConfig
from splat_core.capture.image_files import ExifRule
from splat_core.errors import UserError
from splat_core.host.capture import Capture, load_capture
from splat_core.host.datamanager import SplatDataManager, SplatDataManagerConfig
from splat_core.host.options import refuse
from splat_core.host.record import CaptureRecord


@dataclass
class RoSplatDataManagerConfig(SplatDataManagerConfig):
    _target: type = field(default_factory=lambda: RoSplatDataManager)
    cache_gigabytes: float = 2.0
    """Main memory for decoded photos, in each process that reads them. The rest is read from disk when needed."""
    sampling: SamplingConfig = field(default_factory=SamplingConfig)
    chunks: ChunkConfig = field(default_factory=ChunkConfig)
    scenes_per_evaluation: int = 16
    """How many held-out scenes of a data set are scored during training. ns-eval scores them all."""

    def check(self) -> None:
        self.sampling.check()
        self.chunks.check()
        refuse(self, "It draws neighbourhoods of views.", train_cameras_sampling_strategy="random")
        if self.chunks != ChunkConfig() and not holds_chunks(self.dataparser.data):
            raise UserError(
                f"The chunks options were set, but {self.dataparser.data} has no train/index.json or test/index.json."
            )


class RoSplatDataManager(SplatDataManager):
    config: RoSplatDataManagerConfig
    collection: Collection | None
    """None for a single capture."""

    def load_capture(self) -> Capture:
        config, root = self.config, self.config.dataparser.data
        load = partial(_load_member, config.dataparser, config.exif)
        if holds_chunks(root):
            self.collection = ChunkFolder(root, config.chunks, config.sampling)
        elif len(captures := find_captures(root)) > 1:
            self.collection = CaptureFolder(captures, load, int(config.cache_gigabytes * 1e9))
        else:
            self.collection = None
            return super().load_capture() if captures in ([], [root]) else self._load_at(captures[0])
        trained = len({name for group in self.collection.groups for name in group})
        if isinstance(self.collection, ChunkFolder):
            capture = self.collection.shown_capture()
            if state := self.stored_state():
                CaptureRecord.of_state(state).check_cameras(capture.record.poses, root)
        else:
            capture = self._load_at(Path(self.collection.held_out[0]))
        shown = capture.train[0].path.parent
        print(f"{trained} training and {len(self.collection.held_out)} held-out scenes. Showing {shown}.")
        return capture

    def _load_at(self, path: Path) -> Capture:
        return self.load_with(replace(self.config.dataparser, data=path))


def _load_member(parser: Any, exif: ExifRule, path: Path) -> Capture:
    return load_capture(replace(parser, data=path), exif=exif)
