"""The one exception for faults that the user can mend."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_IN_OUR_COMMANDS = {
    " --pipeline.datamanager.exif ": " --exif ",
    "--pipeline.upsampler.name": "--upsampler",
    "a new run without --load-dir": "a new run",
}


class UserError(Exception):
    """Bad input or options. The message names the file or option, the cause and the way out."""


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """At a command's boundary, show the message without a traceback. Also a decorator."""
    try:
        yield
    except UserError as error:
        raise SystemExit(f"Error: {error}") from error


@contextmanager
def with_short_option_names() -> Iterator[None]:
    """For our own commands: messages name options as ns-train has them. Also a decorator."""
    try:
        yield
    except UserError as error:
        message = str(error)
        for words, ours in _IN_OUR_COMMANDS.items():
            message = message.replace(words, ours)
        raise UserError(message) from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Around the writing of a file or folder that the user named."""
    try:
        yield
    except OSError as error:
        raise UserError(f"{path} could not be written: {error}") from error


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error}") from error


def require_options(prefix: str, rules: Iterable[tuple[str, bool, str]]) -> None:
    """Each rule is an option's name, whether its value is fit, and what it must be."""
    for option, holds, expected in rules:
        if not holds:
            raise UserError(f"{prefix}.{option} must be {expected}.")


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
