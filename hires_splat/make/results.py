"""The files that `make` leaves: which are due, and putting them in place without harming one that the user changed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hires_splat.workspace import Workspace
from splat_core.files.digests import file_digest, file_sha256


class Results:
    def __init__(self, folder: Path, workspace: Workspace, checkpoint: Path | None) -> None:
        """`checkpoint` is the one that the files should show, if it has been made."""
        self._folder, self._workspace, self._checkpoint = folder, workspace, checkpoint and file_digest(checkpoint)

    def due(self, names: Sequence[str]) -> list[str]:
        """Those that are missing, or that we made from another checkpoint."""
        due = []
        for name in names:
            path = self._folder / name
            if not path.exists():
                due.append(name)
            elif (made_from := self._origins.get(file_sha256(path))) is None:
                print(f"{path} has been changed, and is left as it is. Move it away to get a new one.")
            elif made_from != self._checkpoint:
                print(f"{path} shows an earlier scene, and is made again.")
                due.append(name)
        return due

    def of_another_checkpoint(self, names: Sequence[str]) -> list[Path]:
        """Those that we made, and would replace."""
        paths = (path for name in names if (path := self._folder / name).is_file())
        return [path for path in paths if self._origins.get(file_sha256(path)) not in (None, self._checkpoint)]

    @contextmanager
    def making(self, names: Sequence[str]) -> Iterator[list[Path]]:
        """Yields the paths to write to. Each file is noted before it moves in, so that a kill cannot disown it."""
        self._workspace.clear_scratch()
        yield (drafts := [self._workspace.scratch / name for name in names])
        self._workspace.note(origins=self._origins | dict.fromkeys(map(file_sha256, drafts), self._checkpoint))
        for draft in drafts:
            draft.replace(self._folder / draft.name)
        self._workspace.clear_scratch()

    @property
    def _origins(self) -> dict[str, str]:
        """By a file's digest, the checkpoint that it shows."""
        return self._workspace.notes.get("origins", {})
