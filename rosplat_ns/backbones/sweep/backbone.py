"""The `sweep` backbone: depth by plane sweep, then a flat Gaussian on each pixel's footprint."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from rosplat_ns.backbones.interface import Backbone, PixelGaussians, PosedImages
from rosplat_ns.backbones.sweep.depth import COARSEST_STRIDE, DepthNetwork
from rosplat_ns.backbones.sweep.layers import conv
from rosplat_ns.backbones.sweep.rig import Rig
from rosplat_ns.backbones.sweep.shapes import footprints
from rosplat_ns.geometry import Cameras, image_grid
from rosplat_ns.inpaint import inpaint
from splat_core.gaussians import Gaussians, rgb_to_sh


class SweepBackbone(Backbone):
    def __init__(self) -> None:
        super().__init__()
        self.depth = DepthNetwork()
        self.head = conv(3, 3, gain=0)

    def estimate_depth(self, inputs: PosedImages) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        height, width = inputs.images.shape[-2:]
        padding = (0, -width % COARSEST_STRIDE, 0, -height % COARSEST_STRIDE)
        valid = torch.ones_like(inputs.images[:, :1]) if inputs.masks is None else inputs.masks[:, None].float()
        images = inputs.images if inputs.masks is None else inpaint(inputs.images, valid)
        padded = PosedImages(
            F.pad(images, padding, mode="replicate"), inputs.world_to_camera, inputs.intrinsics, inputs.depth_range
        )
        with torch.autocast(images.device.type, enabled=False):
            rig = Rig.of(Cameras.of(padded), inputs.depth_range, padded.images.shape[-1])
        estimate = self.depth(padded.images, F.pad(valid, padding), rig).estimates[-1][..., :height, :width]
        return images, valid, inputs.depth_range[:, :1, None] / estimate[:, 0], estimate[:, 1]

    def forward(self, inputs: PosedImages) -> PixelGaussians:
        images, valid, depth, confidence = self.estimate_depth(inputs)
        size, opacity, auxiliary = self.head(images).float().split(1, dim=1)
        with torch.autocast(images.device.type, enabled=False):
            cameras = Cameras.of(inputs)
            quats, sides = footprints(cameras, depth)
            means = (
                cameras.positions[..., None]
                + cameras.rays(image_grid(*depth.shape[1:], depth.device)) * depth.flatten(1)[:, None]
            )
        scales = 0.65 * size.exp() * torch.cat([sides, 0.2 * sides[:, 1:]], dim=1) * depth.detach()[:, None]

        def rows(maps: Tensor) -> Tensor:
            return maps.flatten(2).mT.flatten(0, 1)

        gaussians = Gaussians(
            rows(means), rows(quats), rows(scales), (opacity + 2).sigmoid().flatten(), rgb_to_sh(rows(images))[:, None]
        )
        return PixelGaussians(gaussians, depth, gaussians.scales, (auxiliary + 2).sigmoid().flatten())


def load_sweep(path: Path | None = None) -> SweepBackbone:
    return SweepBackbone()
