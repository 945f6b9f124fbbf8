"""Launching a kernel while the viewer's threads are about."""

import sys
import threading
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")
# Neither Numba's `workqueue` layer nor Triton's interpreter survives two threads at once.
_lock = threading.Lock()


def exclusively(launch: Callable[[], Result]) -> Result:
    """The viewer cancels a frame by raising from a trace function, which must not land in a compiler or the lock."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        with _lock:
            return launch()
    finally:
        sys.settrace(tracer)
