"""The files that `make` leaves: which are due, and putting them in place without harming one that the user changed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hires_splat.workspace import Workspace
from splat_core.files.digests import file_sha256


class Results:
    def __init__(self, folder: Path, workspace: Workspace, checkpoint: str) -> None:
        """`checkpoint` is the digest of the one that the files should show."""
        self._folder, self._workspace, self._checkpoint = folder, workspace, checkpoint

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
                due.append(name)
        return due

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
