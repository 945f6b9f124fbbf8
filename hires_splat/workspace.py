"""An output folder that a command may fill, and come back to after a kill."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from splat_core.errors import UserError
from splat_core.files.json_files import read_json_object, write_json

_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}  # What a file manager leaves in a folder that it shows.


class Workspace:
    """The command's own hidden folder within the output, with notes on what is done."""

    def __init__(self, folder: Path) -> None:
        self.scratch, self._path = folder / "scratch", folder / "notes.json"
        self.notes: dict[str, Any] = read_json_object(self._path) if self._path.exists() else {}

    def note(self, **entries: Any) -> None:
        self.notes |= entries
        write_json(self._path, self.notes)

    def clear_scratch(self) -> None:
        if self.scratch.exists():
            shutil.rmtree(self.scratch)

    def start_over(self, **entries: Any) -> None:
        self.notes = {}
        self.note()  # First, so that no note outlives the files that it speaks of.
        self.clear_scratch()
        self.note(**entries)


@contextmanager
def claimed(output: Path, command: str, source: Path) -> Iterator[Workspace]:
    """`output` must be new, empty, or this command's already. One process at a time gets it."""
    own = output / f".hires-splat-{command}"
    if output.resolve().is_relative_to(source.resolve()):
        raise UserError(f"--output {output} lies within the input {source}, which is never written to. Name another.")
    try:
        if output.exists() and not own.is_dir() and not _is_empty_folder(output):
            raise UserError(f"--output {output} exists, and is not an empty folder. Name a new one.")
        own.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(own / "lock", timeout=0):
            yield Workspace(own)
    except filelock.Timeout:
        raise UserError(f"Another hires-splat {command} is at work in {output}.") from None
    except OSError as error:
        raise UserError(f"{error}. Mend that and run the command again: it goes on where it stopped.") from error


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and all(each.name in _LITTER for each in path.iterdir())
