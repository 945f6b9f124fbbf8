"""The record of one pinhole camera."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor


@dataclass(frozen=True)
class View:
    """OpenCV axes (x right, y down, z forward). Pixel (0, 0) has its centre at (0.5, 0.5)."""

    world_to_camera: Float[Tensor, "4 4"]
    intrinsics: Float[Tensor, "3 3"]
    """In pixels."""
    width: int
    height: int

    @staticmethod
    def from_opengl(
        camera_to_world: Float[Tensor, "3 4"], intrinsics: Float[Tensor, "3 3"], width: int, height: int
    ) -> View:
        """From a pose as nerfstudio keeps it (x right, y up, z back). Differentiable."""
        right, up, back, position = camera_to_world.unbind(1)
        rotation = torch.stack([right, -up, -back])
        top = torch.cat([rotation, -(rotation * position).sum(1, keepdim=True)], dim=1)
        return View(torch.cat([top, torch.eye(4, device=top.device)[3:]]), intrinsics, width, height)

    @property
    def position(self) -> Float[Tensor, "3"]:
        return -(self.world_to_camera[:3, :3] * self.world_to_camera[:3, 3:]).sum(0)

    @property
    def projection(self) -> Float[Tensor, "3 4"]:
        return self.intrinsics @ self.world_to_camera[:3]

    def project(self, points: Float[Tensor, "*batch 3"]) -> tuple[Float[Tensor, "*batch 2"], Float[Tensor, "*batch"]]:
        """Pixel positions and depths. Positions are finite but meaningless for points not in front."""
        projection = self.projection
        homogeneous = points @ projection[:, :3].T + projection[:, 3]
        return homogeneous[..., :2] / homogeneous[..., 2:].clamp_min(1e-6), homogeneous[..., 2]

    def resized(self, width: int, height: int) -> View:
        """The same field of view on another pixel grid."""
        x_row, y_row, last_row = self.intrinsics
        intrinsics = torch.stack([x_row * (width / self.width), y_row * (height / self.height), last_row])
        return View(self.world_to_camera, intrinsics, width, height)

    def corrected(self, correction: Float[Tensor, "3 4"]) -> View:
        """Turned about its own centre and then shifted, both in the world's axes. Differentiable."""
        rotation = self.world_to_camera[:3, :3] @ correction[:, :3].T
        top = torch.cat([rotation, -rotation @ (self.position + correction[:, 3])[:, None]], dim=1)
        return replace(self, world_to_camera=torch.cat([top, self.world_to_camera[3:]]))

    def with_square_pixels(self) -> View:
        """To the nearest whole width."""
        return self.resized(round(self.width * (self.intrinsics[1, 1] / self.intrinsics[0, 0]).item()), self.height)

    def to(self, device: torch.device | str) -> View:
        return replace(self, world_to_camera=self.world_to_camera.to(device), intrinsics=self.intrinsics.to(device))
