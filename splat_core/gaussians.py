"""The record of a set of 3D Gaussians, and their colour conventions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import torch
from jaxtyping import Float
from torch import Tensor

SH_C0 = 0.28209479177387814


@dataclass(frozen=True)
class Gaussians:
    """Activated values in the world frame."""

    means: Float[Tensor, "n 3"]
    quats: Float[Tensor, "n 4"]
    """w, x, y, z, of any non-zero length."""
    scales: Float[Tensor, "n 3"]
    """Standard deviations."""
    opacities: Float[Tensor, " n"]
    colors: Float[Tensor, "n 3"] | Float[Tensor, "n bases 3"]
    """Three values composited as they are, or spherical harmonics in the basis of gsplat and PLY files."""

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, index: Tensor | slice) -> Gaussians:
        return self.map(lambda values: values[index])

    @property
    def sh_degree(self) -> int | None:
        return math.isqrt(self.colors.shape[1]) - 1 if self.colors.ndim == 3 else None

    def map(self, function: Callable[[Tensor], Tensor]) -> Gaussians:
        return Gaussians(*(function(getattr(self, field.name)) for field in fields(self)))

    @staticmethod
    def cat(parts: Sequence[Gaussians]) -> Gaussians:
        return Gaussians(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Gaussians)))


def rgb_to_sh(rgb: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 3"]:
    """The degree-0 coefficient that shows this colour from every side."""
    return (rgb - 0.5) / SH_C0
