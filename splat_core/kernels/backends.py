"""Whose kernels run on a device."""

import functools
import importlib
import importlib.util
import os
import re
import shutil
import sys
from typing import Literal

import torch

from splat_core.errors import UserError

Backend = Literal["numba", "triton", "gsplat"]
VARIABLE = "HIRES_SPLAT_BACKEND"
"""In the environment, since the host's commands on a stored run take no option of ours, and ranks inherit it."""
_OLDEST_TRITON = (3, 4)  # The first whose functions return nested tuples. It came with torch 2.8.
_OLDEST_GPU = (7, 5)


def backend_of(device: torch.device) -> Backend:
    """The first call for a GPU makes sure that the backend can run, which for gsplat may mean compiling it."""
    asked = os.environ.get(VARIABLE, "")
    if asked not in ("", "triton", "gsplat"):
        raise UserError(f"{VARIABLE} must be triton or gsplat, not {asked}.")
    if device.type == "cuda":
        return _ready_on_gpu(device.index or 0, asked)
    return "triton" if asked == "triton" and os.environ.get("TRITON_INTERPRET") == "1" else "numba"


@functools.cache
def _ready_on_gpu(index: int, asked: str) -> Backend:
    if asked == "gsplat":
        _load_gsplat(f"{VARIABLE} asks for gsplat.")
        return "gsplat"
    if (fault := _triton_fault(torch.device("cuda", index))) is None:
        return "triton"
    if asked:
        raise UserError(f"{VARIABLE} asks for Triton, but {fault}. Unset it to render with gsplat.")
    reason = f"Rendering falls to gsplat, since {fault}."
    _load_gsplat(reason)
    print(reason, file=sys.stderr)
    return "gsplat"


def too_old(triton_version: str) -> bool:
    return tuple(map(int, re.findall(r"\d+", triton_version)[:2])) < _OLDEST_TRITON


def _triton_fault(device: torch.device) -> str | None:
    if not importlib.util.find_spec("triton"):
        return "Triton is not installed"
    try:
        version = importlib.import_module("triton").__version__
        if too_old(version):
            return f"Triton {version} is too old (torch 2.8 and later bring one that will do)"
        if torch.version.hip or torch.cuda.get_device_capability(device) < _OLDEST_GPU:
            return "our Triton kernels need an NVIDIA GPU of compute capability 7.5 or later"
        importlib.import_module("splat_core.kernels.gpu").try_out(device)
    except Exception as error:
        return f"Triton, which needs a C compiler and Python's headers, cannot run here ({error})"
    return None


def _load_gsplat(reason: str) -> None:
    """Its wheel has no binaries: without a compiler, its first call would fail obscurely."""
    if not shutil.which("nvcc") and not importlib.util.find_spec("gsplat.csrc"):
        raise UserError(
            f"{reason} gsplat must compile its CUDA kernels once, but nvcc is not on PATH. Install the CUDA toolkit "
            f'{torch.version.cuda} and add its bin folder to PATH, or run on the CPU with CUDA_VISIBLE_DEVICES="".'
        )
    importlib.import_module("gsplat.cuda._backend")
