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


def progress(items: Iterable[Any] | None, title: str, total: int | None = None, done: int = 0) -> tqdm:
    kind, interval, bar = (tqdm, 0.2, "|{bar}|") if sys.stderr.isatty() else (_Lines, _LOG_SECONDS, ",")
    layout = (
        f"{{desc}}: {{percentage:3.0f}}%{bar} {{n_fmt}}/{{total_fmt}} [{{elapsed}}<{{remaining}}]" if total else None
    )
    return kind(
        items,
        title,
        total or None,
        leave=False,
        mininterval=interval,
        maxinterval=2 * _LOG_SECONDS,
        delay=interval,
        bar_format=layout,
        initial=done,
    )


def printable(text: str) -> str:
    """Without the characters that a terminal would obey, or that a badly encoded file name leaves."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)
