"""Input views together with the photos that their prediction is compared with."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch

from rosplat_ns.backbones.interface import PosedImages
from splat_core.capture.pixels import Pixels
from splat_core.view import View


@dataclass(frozen=True)
class Sample:
    inputs: PosedImages
    targets: list[tuple[View, Pixels]]
    seed: int = 0
    """For the loss's own random choices, so that they do not depend on which process has the sample."""
    skipped: tuple[str, ...] = ()
    """Why those that were drawn before it could not be used."""

    def to(self, device: torch.device | str) -> Sample:
        targets = [(view.to(device), pixels.to(device)) for view, pixels in self.targets]
        return replace(self, inputs=self.inputs.to(device), targets=targets)
