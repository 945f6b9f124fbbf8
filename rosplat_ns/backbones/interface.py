"""All that a backbone and the RoSplat modules know of each other."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from splat_core.gaussians import Gaussians
from splat_core.geometry.cameras import CameraBatch
from splat_core.view import View


@dataclass(frozen=True)
class PosedImages:
    """Undistorted input views of one scene, all of one size, in the conventions of `splat_core.view.View`."""

    images: Float[Tensor, "views 3 height width"]
    """RGB in [0, 1]."""
    world_to_camera: Float[Tensor, "views 4 4"]
    intrinsics: Float[Tensor, "views 3 3"]
    depth_range: Float[Tensor, "views 2"]
    """The nearest and farthest z at which each view is expected to see a surface, in world units."""
    masks: Bool[Tensor, "views height width"] | None = None
    """False where a pixel is masked out or transparent."""

    @property
    def cameras(self) -> CameraBatch:
        height, width = self.images.shape[-2:]
        return CameraBatch.from_matrices(self.world_to_camera, self.intrinsics, width, height)

    @property
    def valid(self) -> Float[Tensor, "views height width"]:
        """0 where masked, and 1 elsewhere."""
        return torch.ones_like(self.images[:, 0]) if self.masks is None else self.masks.float()

    @property
    def views(self) -> list[View]:
        height, width = self.images.shape[-2:]
        return [View(*camera, width, height) for camera in zip(self.world_to_camera, self.intrinsics, strict=True)]

    @staticmethod
    def cat(parts: Sequence[PosedImages]) -> PosedImages:
        masks = [part.valid > 0 for part in parts]
        tensors = (torch.cat([getattr(part, field.name) for part in parts]) for field in fields(PosedImages)[:4])
        images, world_to_camera, intrinsics, depth_range = tensors
        return PosedImages(images, world_to_camera, intrinsics, depth_range, torch.cat(masks))

    def to(self, device: torch.device | str) -> PosedImages:
        return PosedImages(**{name: part.to(device) for name, part in vars(self).items() if part is not None})


@dataclass(frozen=True)
class PixelGaussians:
    """One Gaussian per input pixel, ordered by view, row and column, in the input's world frame and units."""

    gaussians: Gaussians
    """Colours are spherical harmonics."""
    depth: Float[Tensor, "views height width"]
    surface_scales: Float[Tensor, "n 3"]
    """Equal to `gaussians.scales`, but their gradient reaches only the raw scale outputs."""
    surface_opacities: Float[Tensor, " n"]
    """The auxiliary opacity, read by the 3D sampling branch alone."""


class Backbone(nn.Module, ABC):
    size_multiple: int = 1
    """Input heights and widths must be multiples of this."""
    takes_any_size: bool = False
    """Whether it is as good on smaller images as at the size that it was trained at."""
    sh_degree: int = 0
    trained_overlap: int | None = None
    """For weights trained without alpha normalization, their number of training views; otherwise None."""

    @abstractmethod
    def forward(self, inputs: PosedImages) -> PixelGaussians: ...
