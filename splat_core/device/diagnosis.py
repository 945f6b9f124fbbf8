"""Why torch cannot use this machine's NVIDIA GPU, and the command that mends it."""

import functools
import os
import re
import subprocess
from dataclasses import dataclass

import torch

Capability = tuple[int, ...]


@dataclass(frozen=True)
class Card:
    """As its driver reports it, whether or not torch can use it."""

    name: str
    driver: str
    capability: Capability


@dataclass(frozen=True)
class _Build:
    """One of torch's."""

    tag: str
    oldest_card: Capability
    newest_card: Capability
    oldest_driver: int


_BUILDS = (_Build("cu126", (5, 0), (9, 0), 525), _Build("cu130", (7, 5), (99, 0), 580))
_OLDEST_DRIVER = {"11": 450, "12": 525, "13": 580}  # By CUDA's major version.


@functools.cache
def installed_card() -> Card | None:
    """The first one."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader", "--id=0"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return None
    if row := re.fullmatch(r"(.+), (\d[\d.]*), (\d+)\.(\d+)\s*", answer.stdout):
        return Card(row[1], row[2], (int(row[3]), int(row[4])))
    if "No devices were found" in answer.stdout:
        return None
    # A driver from before 2022 does not know the question, and one that was updated since the last boot cannot answer.
    return Card("NVIDIA GPU", "", ())


def why_unusable() -> str | None:
    """None if torch can use the GPU, if there is none, or if the user has hidden it."""
    if torch.cuda.is_available():
        capability = torch.cuda.get_device_capability()
        if torch.version.hip or _has_kernels_for(capability):
            return None
        card = Card(torch.cuda.get_device_name(), (installed_card() or Card("", "", ())).driver, capability)
        return f"torch {torch.__version__} has no kernels for the {card.name}. {_remedy(card)}"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or (found := installed_card()) is None:
        return None
    if not found.driver:
        return "NVIDIA's driver gives no proper answer. Update it, restart the machine, and check it with: nvidia-smi"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA, so it cannot use the {found.name}. {_remedy(found)}"
    if _is_older(found.driver, _OLDEST_DRIVER.get(torch.version.cuda.partition(".")[0], 0)):
        return f"The {found.name}'s driver {found.driver} is too old for torch {torch.__version__}. {_remedy(found)}"
    return (
        f"torch cannot reach the {found.name}. Check CUDA_VISIBLE_DEVICES, or restart the machine. For torch's own "
        'reason, run: python -c "import torch; torch.cuda.init()"'
    )


def _has_kernels_for(capability: Capability) -> bool:
    """Machine code (sm) runs on later cards of its own generation, and PTX (compute) on all later ones."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list())):
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return True
    return False


def _remedy(card: Card) -> str:
    builds = [build for build in _BUILDS if build.oldest_card <= card.capability <= build.newest_card]
    if not builds:
        return "No current build of torch supports this card."
    build = builds[0]
    index = f"https://download.pytorch.org/whl/{build.tag}"
    install = f"`pip uninstall -y torch torchvision` and `pip install torch torchvision --index-url {index}`."
    if _is_older(card.driver, build.oldest_driver):
        return f"Update NVIDIA's driver to {build.oldest_driver} or later, then run {install}"
    return f"To mend it, run {install}"


def _is_older(driver: str, major: int) -> bool:
    return bool(driver) and int(driver.partition(".")[0]) < major
