"""The fastest path that works on this machine: Triton, then gsplat, then the CPU."""

import functools
from dataclasses import dataclass

import torch

from splat_core.device.diagnosis import why_unusable
from splat_core.device.memory import available_bytes
from splat_core.device.proof import backend_fault
from splat_core.errors import UserError
from splat_core.kernels.backends import GPU_BACKENDS, VARIABLE, Backend, asked_backend, backend_of, settle_on

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class _Choice:
    has_gpu: bool
    note: str | None
    """Why a faster path is not taken."""


def usable_device(wanted: torch.device | str = "cuda") -> torch.device:
    """The first call for a GPU proves its backend, which may mean compiling it."""
    device = torch.device(wanted)
    return device if device.type == "cuda" and _choice(asked_backend()).has_gpu else _CPU


def announced_device(wanted: torch.device | str = "cuda") -> torch.device:
    """For a command's first lines."""
    device = usable_device(wanted)
    declines_gpu = torch.device(wanted).type != "cuda" and torch.cuda.is_available()
    if not declines_gpu and (note := _choice(asked_backend()).note):
        print(note)
    print(f"Running on {described(device)}.", flush=True)
    return device


def described(device: torch.device) -> str:
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return f"the CPU, with {threads} thread{'s' * (threads > 1)}"
    free = available_bytes(device) / 2**30
    return f"the {torch.cuda.get_device_name(device)} ({free:.1f} GB free), with the {backend_of(device)} kernels"


@functools.cache
def _choice(asked: Backend | None) -> _Choice:
    if (reason := why_unusable()) or not torch.cuda.is_available():
        return _Choice(False, reason)
    faults: list[str] = []
    for backend in [asked] if asked else GPU_BACKENDS:
        if (fault := backend_fault(backend, torch.device("cuda"))) is None:
            if not asked:
                settle_on(backend)
            return _Choice(True, _falling_to(backend, faults) if faults else None)
        if asked:
            raise UserError(f"{VARIABLE} asks for {asked}, but {fault}. Unset it to take the fastest path that works.")
        faults.append(fault)
    return _Choice(False, _falling_to("the CPU", faults))


def _falling_to(path: str, faults: list[str]) -> str:
    return f"Rendering falls to {path}: {'; '.join(faults)}. `hires-splat doctor` checks again."
