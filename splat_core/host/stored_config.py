"""A config.yml that comes back to life. The host's commands load it and set its fields, with no other hook."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tyro
import yaml
from nerfstudio.engine.trainer import TrainerConfig

from splat_core.errors import UserError, exit_on_user_error
from splat_core.files.atomic import atomic_write
from splat_core.host.command_line import given
from splat_core.host.pipeline import SplatPipelineConfig
from splat_core.stored.checkpoints import all_checkpoints, step_of
from splat_core.stored.run import read_options

LOOPBACK = "127.0.0.1"


@dataclass
class StoredTrainerConfig(TrainerConfig):
    pipeline: SplatPipelineConfig = field(default_factory=SplatPipelineConfig)
    saved_in: tyro.conf.Suppress[Path | None] = None
    """None unless this was read from a config.yml."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.saved_in is None:
            return
        self.output_dir = Path(self.output_dir).expanduser()
        self.settle_data()
        if (folder := self._loaded_from()) and folder != self.get_base_dir() and self._has_checkpoints(folder):
            self.output_dir = folder
        if self._has_checkpoints(self.get_base_dir()):
            self.pipeline.datamanager.tied_to = self.get_checkpoint_dir()

    def __setattr__(self, name: str, value: Any) -> None:
        if self.saved_in is not None:
            # ns-viewer brings its own settings, which listen on every interface, with no login.
            if name == "viewer" and value.websocket_host == "0.0.0.0" and given("--viewer.websocket-host") is None:
                value.websocket_host = LOOPBACK
            # The host is about to open the run, and would take every file in that folder for a checkpoint.
            if name == "load_dir" and value == self.get_checkpoint_dir() and self.load_step is None:
                self.load_step = self._newest_step()
        super().__setattr__(name, value)

    def get_base_dir(self) -> Path:
        """A moved or renamed run's `output_dir` may name the run's own folder."""
        is_the_run = self.saved_in is not None and self._has_checkpoints(self.output_dir)
        return self.output_dir if is_the_run else super().get_base_dir()

    def settle_data(self) -> None:
        """The host keeps the capture's path in three places. In a stored run, one that differs has been edited."""
        manager = self.pipeline.datamanager
        paths = [Path(path).expanduser() for path in (manager.data, self.data, manager.dataparser.data) if path]
        data = paths[0] if self.saved_in is None else min(paths, key=paths.count)
        self.data = manager.data = manager.dataparser.data = data.resolve()

    def write(self) -> None:
        """With the two paths that users edit as plain text, each in one place."""
        manager, path = self.pipeline.datamanager, self.get_base_dir() / "config.yml"
        parser: Any = manager.dataparser
        manager = replace(manager, data=None, tied_to=None, dataparser=replace(parser, data=None))
        stored = replace(self, pipeline=replace(self.pipeline, datamanager=manager), saved_in=path.parent)
        vars(stored).update(data=str(self.data), output_dir=str(self.output_dir))
        text = yaml.dump(stored, width=sys.maxsize).encode()
        try:
            if not path.exists() or path.read_bytes() != text:
                with atomic_write(path) as file:
                    file.write(text)
        except OSError as error:
            raise UserError(f"Cannot write to {path.parent} ({error}). Name another --output-dir.") from error

    def moved_away(self) -> UserError:
        folder = self.get_base_dir()
        fault = f"has saved no checkpoint in {folder}" if folder.exists() else f"is no longer in {folder}"
        return UserError(
            f"This run {fault}. If it has moved, set output_dir in its config.yml to the folder that now holds "
            f"{self.relative_model_dir}."
        )

    @exit_on_user_error()
    def _newest_step(self) -> int:
        if not (found := all_checkpoints(self.get_checkpoint_dir())):
            raise self.moved_away()
        return step_of(found[-1])

    def _has_checkpoints(self, folder: Path) -> bool:
        return bool(all_checkpoints(folder / self.relative_model_dir))

    def _loaded_from(self) -> Path | None:
        """The folder of --load-config, if this is that file. A copy of a run must not use the original."""
        path = Path(given("--load-config") or "")
        is_this = path.name == "config.yml" and path.is_file() and read_options(path).get("saved_in") == self.saved_in
        return path.resolve().parent if is_this else None
