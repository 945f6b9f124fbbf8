"""Proving each of a GPU's paths on the user's own machine, once for each card and set of versions."""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata

import platformdirs
import torch

from splat_core.device.diagnosis import installed_card
from splat_core.device.memory import is_out_of_memory
from splat_core.device.trial import Trial, disagreement
from splat_core.errors import first_line
from splat_core.files.atomic import atomic_write
from splat_core.files.digests import digest, source_digest
from splat_core.kernels.backends import Backend, obstacle, trying

_ROUNDING = 0.01
_GSPLAT_TOLERANCE = 0.1  # It cuts each Gaussian off a little sooner.
_LIBRARIES = ("hires-splat", "nerfstudio", "torch", "triton", "triton-windows", "gsplat", "numba", "numpy")


def versions() -> dict[str, str]:
    """Of those that are installed."""
    found = {}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found | {"torch": str(torch.__version__)}


def backend_fault(backend: Backend, device: torch.device, afresh: bool = False) -> str | None:
    """Why it cannot run, or how its step differs from the CPU's."""

    def check() -> str | None:
        cpu = torch.device("cpu")
        expected = Trial(cpu).plain()
        with trying(backend):
            if backend == "gsplat":
                return disagreement(Trial(device).plain(), expected, _GSPLAT_TOLERANCE)
            return (
                disagreement(Trial(device).plain(), expected, _ROUNDING)
                or disagreement(Trial(device).fused(), expected, _ROUNDING)
                or disagreement(Trial(device).crowded(), Trial(cpu).crowded(), _ROUNDING)
            )

    if blocked := obstacle(backend):
        return blocked
    fault = _remembered(f"{backend} kernels", check, device, afresh)
    return fault and f"with the {backend} kernels, {fault}"


def replay_fault(device: torch.device, afresh: bool = False) -> str | None:
    """How a step that is replayed as a CUDA graph differs from one that is launched. Triton must have passed."""

    def check() -> str | None:
        with trying("triton"):
            return disagreement(Trial(device).replayed(), Trial(device).fused(), _ROUNDING)

    return _remembered("CUDA graphs", check, device, afresh)


def _remembered(what: str, check: Callable[[], str | None], device: torch.device, afresh: bool) -> str | None:
    machine = torch.cuda.get_device_name(device), installed_card(), versions(), source_digest()
    path = platformdirs.user_cache_path("hires-splat") / "gpu-checks" / digest(what, *machine)
    if not afresh:
        with suppress(OSError):
            return path.read_text("utf-8", "replace") or None
        print(f"Checking the {what} on this GPU. This happens once.", file=sys.stderr, flush=True)
    try:
        fault = check()
    except Exception as error:  # Compilers and drivers fail in every way.
        fault = f"a trial step failed ({first_line(error)})"
        if is_out_of_memory(error) or isinstance(error, OSError):  # Those pass.
            return fault
    with suppress(OSError), atomic_write(path) as file:
        file.write((fault or "").encode())
    return fault
