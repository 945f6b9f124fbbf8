"""Checking each path afresh. Later runs go by what is found here."""

import platform

import torch

from hires_splat.doctor.options import DoctorOptions
from splat_core.device.choice import announced_device
from splat_core.device.diagnosis import installed_card, why_unusable
from splat_core.device.proof import backend_fault, replay_fault, versions

_UNTRIED = "not tried, since Triton is faster and works"


def doctor(_: DoctorOptions) -> None:
    print(f"System: {platform.platform()}, Python {platform.python_version()}")
    print("Versions:", ", ".join(f"{name} {version}" for name, version in versions().items()))
    print(f"CUDA in torch: {torch.version.cuda or 'none'}")
    if card := installed_card():
        print(f"GPU: {card.name}, driver {card.driver}, compute capability {'.'.join(map(str, card.capability))}")
    else:
        print("GPU: no NVIDIA driver was found")
    if torch.cuda.is_available() and why_unusable() is None:
        _check_paths(torch.device("cuda"))
    announced_device()


def _check_paths(device: torch.device) -> None:
    fault = backend_fault("triton", device, afresh=True)
    _report("Triton kernels", fault, "the CPU's")
    if fault is None:
        _report("CUDA graph", replay_fault(device, afresh=True), "a plain one")
        print(f"gsplat kernels: {_UNTRIED}")
    else:
        _report("gsplat kernels", backend_fault("gsplat", device, afresh=True), "the CPU's")


def _report(path: str, fault: str | None, reference: str) -> None:
    print(f"{path}: {f'FAILED, {fault}' if fault else f'passed, a trial step agrees with {reference}'}", flush=True)
