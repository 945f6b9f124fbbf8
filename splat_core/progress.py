"""What the commands show on the terminal."""

import re
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_LOG_SECONDS = 15  # Between the lines of a bar that goes to a file.


class _Lines(tqdm):
    """For a file or a pipe, where nothing can be drawn over."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=sys.stderr, flush=True)

    def close(self) -> None:
        self.disable = True


def progress(
    items: Iterable[Any] | None, title: str, total: int | None = None, done: int = 0, is_even: bool = True
) -> tqdm:
    """It foretells the time left only if the work `is_even`."""
    kind, interval, bar = (tqdm, 0.2, "|{bar}|") if sys.stderr.isatty() else (_Lines, _LOG_SECONDS, ",")
    times = "{elapsed}<{remaining}" if is_even else "{elapsed}"
    layout = "{desc}: {percentage:3.0f}%" + bar + " {n_fmt}/{total_fmt} [" + times + "]" if total else None
    pace = {"mininterval": interval, "delay": interval, "miniters": 1}
    return kind(items, title, total or None, leave=False, bar_format=layout, initial=done, **pace)


def printable(text: str) -> str:
    """Without the characters that a terminal would obey, or that a badly encoded file name leaves."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)
