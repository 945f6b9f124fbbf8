"""Whose kernels run on a device."""

import functools
import importlib
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from splat_core.errors import UserError, first_line

Backend = Literal["numba", "triton", "gsplat"]
GPU_BACKENDS: tuple[Backend, ...] = ("triton", "gsplat")
"""The faster first."""
VARIABLE = "HIRES_SPLAT_BACKEND"
"""In the environment, since the host's commands on a stored run take no option of ours, and ranks inherit it."""
_OLDEST_TRITON = (3, 4)  # The first whose functions return nested tuples. It came with torch 2.8.
_OLDEST_GPU = (7, 5)

_proved: Backend | None = None
_on_trial: Backend | None = None


def asked_backend() -> Backend | None:
    if (asked := os.environ.get(VARIABLE, "")) and asked not in GPU_BACKENDS:
        raise UserError(f"{VARIABLE} must be triton or gsplat, not {asked}.")
    return next((backend for backend in GPU_BACKENDS if backend == asked), None)


def backend_of(device: torch.device) -> Backend:
    """Until `splat_core.device.choice` has proved one, a GPU gets the first that can start."""
    asked = asked_backend()
    if device.type != "cuda":
        return "triton" if asked == "triton" and os.environ.get("TRITON_INTERPRET") == "1" else "numba"
    candidates = (chosen,) if (chosen := _on_trial or asked or _proved) else GPU_BACKENDS
    for backend in candidates:
        if obstacle(backend) is None:
            return backend
    raise UserError(f"The GPU cannot render: {'; '.join(str(obstacle(backend)) for backend in candidates)}.")


def settle_on(backend: Backend) -> None:
    global _proved
    _proved = backend


@contextmanager
def trying(backend: Backend) -> Iterator[None]:
    global _on_trial
    before, _on_trial = _on_trial, backend
    try:
        yield
    finally:
        _on_trial = before


@functools.cache
def obstacle(backend: Backend) -> str | None:
    """What keeps it from starting on the GPU. Finding out may mean compiling gsplat."""
    return _triton_obstacle() if backend == "triton" else _gsplat_obstacle()


def too_old(triton_version: str) -> bool:
    return tuple(map(int, re.findall(r"\d+", triton_version)[:2])) < _OLDEST_TRITON


def _triton_obstacle() -> str | None:
    device = torch.device("cuda")
    if torch.version.hip or torch.cuda.get_device_capability(device) < _OLDEST_GPU:
        return "our Triton kernels need an NVIDIA GPU of compute capability 7.5 or later"
    if not importlib.util.find_spec("triton"):
        return f"Triton is not installed, so run: pip install triton{'-windows' * (sys.platform == 'win32')}"
    try:
        version = importlib.import_module("triton").__version__
        if too_old(version):
            return f"Triton {version} is too old, and torch 2.8 and later bring one that will do"
        importlib.import_module("splat_core.kernels.gpu").try_out(device)
    except Exception as error:
        return f"Triton, which needs a C compiler and Python's headers, cannot run here ({first_line(error)})"
    return None


def _gsplat_obstacle() -> str | None:
    """Its wheel has no binaries: without a compiler, its first call would fail obscurely."""
    if not shutil.which("nvcc") and not importlib.util.find_spec("gsplat.csrc"):
        return (
            f"gsplat must compile its kernels once, but nvcc, of the CUDA toolkit {torch.version.cuda}, is not on PATH"
        )
    try:
        importlib.import_module("gsplat.cuda._backend")
    except Exception as error:
        return f"gsplat cannot compile its kernels ({first_line(error)})"
    return None
