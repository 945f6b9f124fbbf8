"""The rule for replacing a file: unasked only if the same command wrote it, and never if it is an input."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from splat_core.errors import UserError, reading

_HEAD_BYTES = 16_384


@dataclass(frozen=True)
class Outputs:
    """The files of one command."""

    option: str
    called: str
    """In a message, such as "an earlier export"."""
    marks: Mapping[str, bytes]
    """For each extension, a pattern that the start of such a file matches."""

    def check(self, path: Path, inputs: Iterable[Path | None], overwrite: bool) -> None:
        if (mark := self.marks.get(path.suffix.lower())) is None:
            raise UserError(f"{self.option} must name a {' or '.join(self.marks)} file, and {path} does not.")
        if not path.exists():
            return
        if not path.is_file():
            raise UserError(f"{self.option} must name a file, and {path} is not one.")
        if any(each and each.exists() and path.samefile(each) for each in inputs):
            raise UserError(f"{self.option} {path} is an input, and those are never replaced. Name another file.")
        if not overwrite and (head := head_of(path)) and not re.match(mark, head):
            raise UserError(
                f"{path} exists, and holds something other than {self.called}. Name another file, or give --overwrite."
            )


def head_of(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        return file.read(_HEAD_BYTES)
