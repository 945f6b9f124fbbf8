"""The one exception for faults that the user can mend."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Bad input or options. The message names the file or option, the cause and the way out."""


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """At a command's boundary, show the message without a traceback. Also a decorator."""
    try:
        yield
    except UserError as error:
        raise SystemExit(f"Error: {error}") from error
