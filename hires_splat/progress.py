"""What the subcommands show on the terminal."""

import re
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_LOG_SECONDS = 15  # Between the lines of a bar that goes to a file.


def progress(items: Iterable[Any] | None, title: str, total: int | None = None) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else _LOG_SECONDS
    layout = "{desc}: {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}]" if total else None
    return tqdm(items, title, total or None, leave=False, mininterval=interval, delay=interval, bar_format=layout)


def printable(text: str) -> str:
    """Without the characters that a terminal would obey, or that a badly encoded file name leaves."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)
