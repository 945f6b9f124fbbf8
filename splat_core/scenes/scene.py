"""The record of a scene: textured solids under one lamp, with z up."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from splat_core.view import View

Triple = Sequence[float]


class Shape(IntEnum):
    """Each fills [-1, 1]³ before it is stretched. A cylinder's axis is z. A box can also be seen from inside."""

    BOX = 0
    BALL = 1
    CYLINDER = 2


@dataclass(frozen=True)
class Solid:
    shape: Shape
    centre: Triple
    half_size: Triple
    texture: int
    period: float = 1.0
    """The length over which the texture repeats."""
    turn: Triple = (0.0, 0.0, 0.0)
    """Rotation axis times angle."""
    tint: Triple = (1.0, 1.0, 1.0)
    gloss: float = 0.0
    """Strength of the highlight, the only colour that depends on the viewpoint."""


@dataclass(frozen=True)
class Scene:
    """The fields of `Solid`, stacked on the textures' device."""

    shapes: Int[Tensor, " n"]
    centres: Float[Tensor, "n 3"]
    half_sizes: Float[Tensor, "n 3"]
    rotations: Float[Tensor, "n 3 3"]
    texture_ids: Int[Tensor, " n"]
    periods: Float[Tensor, " n"]
    tints: Float[Tensor, "n 3"]
    gloss: Float[Tensor, " n"]
    textures: Float[Tensor, "textures 3 size size"]
    """Tileable, with a size that is a power of two."""
    lamp: View
    """Solids cast shadows within this view."""
    ambient: float

    @staticmethod
    def of(solids: Sequence[Solid], textures: Sequence[Tensor], lamp: View, ambient: float) -> Scene:
        device = textures[0].device

        def column(name: str, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor([getattr(solid, name) for solid in solids], dtype=dtype, device=device)

        return Scene(
            shapes=column("shape", torch.long),
            centres=column("centre"),
            half_sizes=column("half_size"),
            rotations=rotation_matrices(column("turn")),
            texture_ids=column("texture", torch.long),
            periods=column("period"),
            tints=column("tint"),
            gloss=column("gloss"),
            textures=torch.stack(list(textures)),
            lamp=lamp.to(device),
            ambient=ambient,
        )


def rotation_matrices(turns: Float[Tensor, "n 3"]) -> Float[Tensor, "n 3 3"]:
    basis = torch.eye(3, device=turns.device)[None]
    return torch.linalg.matrix_exp(torch.linalg.cross(basis, turns[:, None]))


def look_at(position: Triple, target: Triple, degrees: float, width: int, height: int, roll: float = 0.0) -> View:
    """A camera whose longer side spans so many degrees. It must not look straight up or down."""
    eye, aim = torch.tensor([list(position), list(target)], dtype=torch.float32)
    forward = F.normalize(aim - eye, dim=0)
    level = F.normalize(torch.linalg.cross(forward, torch.tensor([0.0, 0.0, 1.0])), dim=0)
    right = math.cos(roll) * level + math.sin(roll) * torch.linalg.cross(forward, level)
    pose = torch.stack([right, torch.linalg.cross(right, forward), -forward, eye], dim=1)
    focal = max(width, height) / 2 / math.tan(math.radians(degrees) / 2)
    intrinsics = torch.tensor([[focal, 0.0, width / 2], [0.0, focal, height / 2], [0.0, 0.0, 1.0]])
    return View.from_opengl(pose, intrinsics, width, height)
