"""Compiling CPU kernels on first use, and calling them with tensors from any thread."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numba
import torch
from numba.core import event

from splat_core.files.digests import source_digest
from splat_core.kernels import lanes, portable
from splat_core.kernels.exclusive import exclusively
from splat_core.kernels.portable import Dialect

# OpenMP shares torch's own threads. With another pool, each spins on the cores while the other works.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]

_OPTIONS = {"nogil": True, "error_model": "numpy"}

# Helpers allocate nothing, so they skip reference counting: an atomic operation for each array and call.
inlined = numba.njit(forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
subroutine = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


on_lanes = Dialect(inlined, {getattr(portable, name): getattr(lanes, name) for name in portable.PRIMITIVES})


class _CompileNotice(event.Listener):
    shown, when = False, "once"

    def on_start(self, _: Any) -> None:
        if not _CompileNotice.shown:
            _CompileNotice.shown = True
            print(f"Compiling the CPU kernels. This happens {self.when} and takes under a minute.", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass


def workers() -> int:
    """Kernels use as many threads as torch does."""
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


def _shared(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple(map(_shared, argument))
    return argument.detach().numpy() if isinstance(argument, torch.Tensor) else argument


def kernel(parallel: bool) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates a function of arrays; callers pass CPU tensors, whose memory it shares."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        # Numba watches only a kernel's own file, but compiles in helpers and constants from others.
        function.__qualname__ += f"_{source_digest()}"
        compiled = numba.njit(function, parallel=parallel, **_OPTIONS)
        try:
            compiled.enable_caching()
        except RuntimeError:  # Numba found no folder that it may write to.
            _CompileNotice.when = "in every run until NUMBA_CACHE_DIR names a writable folder,"

        def run(arrays: list[Any]) -> Any:
            with event.install_listener("numba:compile", _CompileNotice()):
                torch_threads = torch.get_num_threads()
                numba.set_num_threads(workers())
                if torch.get_num_threads() != torch_threads:  # Starting Numba's pool resets OpenMP's count.
                    torch.set_num_threads(torch_threads)
                return compiled(*arrays)

        @functools.wraps(function)
        def launch(*args: Any) -> Any:
            return exclusively(functools.partial(run, [_shared(arg) for arg in args]))

        return launch

    return decorate


@inlined
def share(count: int, worker: int, worker_count: int) -> tuple[int, int]:
    """The start and stop of one worker's part of a range."""
    index = numba.int64(worker)  # prange counts in unsigned integers, which turn mixed arithmetic into floats.
    return count * index // worker_count, count * (index + 1) // worker_count
