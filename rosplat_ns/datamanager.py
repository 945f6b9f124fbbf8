"""One capture, a folder of captures, or chunks: nerfstudio's commands see one scene, and training sees them all."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from rosplat_ns.data.captures import HOLD_OUT_EVERY, CaptureFolder, find_captures
from rosplat_ns.data.chunks import ChunkFolder, holds_chunks
from rosplat_ns.data.collection import Collection
from rosplat_ns.data.options import ChunkConfig, SamplingConfig
from splat_core.cache import preload
from splat_core.capture.frame import Frame
from splat_core.capture.image_files import ExifRule
from splat_core.errors import UserError
from splat_core.host.capture import Capture, load_capture
from splat_core.host.datamanager import SplatDataManager, SplatDataManagerConfig
from splat_core.host.options import refuse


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
        self.collection = None
        if holds_chunks(root):
            self.collection = ChunkFolder(root, config.chunks, config.sampling)
            capture = self.collection.shown_capture()
            if (run := self.stored_run()) and run.record:
                run.record.check_cameras(capture.record.poses, root)
        elif len(captures := find_captures(root)) > 1:
            capture = self._shown_capture(root, captures)
            held_out = [root / name for name in capture.record.held_out_scenes if root / name in captures]
            load = partial(_load_member, config.dataparser, config.exif)
            self.collection = CaptureFolder(captures, held_out, load, int(config.cache_gigabytes * 1e9))
        else:
            return self._load_at(captures[0] if captures else root)
        trained = len({name for group in self.collection.groups for name in group})
        print(f"{trained} training and {len(self.collection.held_out)} held-out scenes.")
        return capture

    def _shown_capture(self, root: Path, captures: list[Path]) -> Capture:
        """A saved run's own; or else the first usable one of every eighth, which are held out."""
        if (run := self.stored_run()) and run.record and run.record.held_out_scenes:
            return self._load_at(root / run.record.held_out_scenes[0])
        held_out = captures[::HOLD_OUT_EVERY]
        for path in held_out if self.config.tied_to is None else held_out[:1]:
            try:
                capture = self._load_at(path)
                preload(Frame.read, capture.train + capture.held_out)
            except UserError as error:
                reason = error
            else:
                names = tuple(each.relative_to(root).as_posix() for each in dict.fromkeys([path, *held_out]))
                return replace(capture, record=replace(capture.record, held_out_scenes=names))
        raise UserError(f"No held-out capture of {root} can be used. The last: {reason}")

    def _load_at(self, path: Path) -> Capture:
        return self.load_with(replace(self.config.dataparser, data=path))


def _load_member(parser: Any, exif: ExifRule, path: Path) -> Capture:
    return load_capture(replace(parser, data=path), exif=exif)
