"""The `sweep` backbone: depth by plane sweep, then a flat Gaussian on each pixel's footprint."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from rosplat_ns.backbones.interface import Backbone, PixelGaussians, PosedImages
from rosplat_ns.backbones.sweep.depth import COARSEST_STRIDE, DepthNetwork, in_chunks
from rosplat_ns.backbones.sweep.head import Head
from rosplat_ns.backbones.sweep.rig import Rig
from rosplat_ns.backbones.sweep.witnesses import choose_witnesses, hear_witnesses, statements
from splat_core.gaussians import Gaussians
from splat_core.geometry.cameras import CameraBatch
from splat_core.geometry.covisibility import sightings
from splat_core.images.inpaint import inpaint


@dataclass(frozen=True)
class Geometry:
    cameras: CameraBatch
    near: Float[Tensor, " views"]
    images: Float[Tensor, "views 3 height width"]
    """With masked areas filled from their surroundings."""
    depth: Float[Tensor, "views 1 height width"]
    confidence: Float[Tensor, "views 1 height width"]
    """0 where masked."""
    witnesses: Int[Tensor, "views witnesses"]


class SweepBackbone(Backbone):
    """As constructed it is untrained, and works by geometry alone."""

    takes_any_size = True
    sh_degree = 1

    def __init__(self) -> None:
        super().__init__()
        self.depth = DepthNetwork()
        self.head = Head()

    def forward(self, inputs: PosedImages) -> PixelGaussians:
        return self.place_gaussians(self.find_geometry(inputs))

    def find_geometry(self, inputs: PosedImages) -> Geometry:
        height, width = inputs.images.shape[-2:]
        padding = (0, -width % COARSEST_STRIDE, 0, -height % COARSEST_STRIDE)
        with torch.autocast(inputs.images.device.type, enabled=False):
            valid = torch.ones_like(inputs.images[:, :1]) if inputs.masks is None else inputs.masks[:, None].float()
            images = inputs.images if inputs.masks is None else inpaint(inputs.images, valid)
            padded = replace(inputs, images=F.pad(images, padding, mode="replicate"))
            rig = Rig.of(padded.cameras, inputs.depth_range, padded.images.shape[-1])
            cameras = inputs.cameras
            witnesses = choose_witnesses(sightings(cameras, inputs.depth_range))
        estimate = self.depth(padded.images, F.pad(valid, padding), rig).estimates[-1][..., :height, :width]
        depth = inputs.depth_range[:, :1, None, None] / estimate[:, :1]
        return Geometry(cameras, inputs.depth_range[:, 0], images, depth, estimate[:, 1:] * valid, witnesses)

    def place_gaussians(self, geometry: Geometry) -> PixelGaussians:
        cameras, images, depth, confidence = geometry.cameras, geometry.images, geometry.depth, geometry.confidence
        maps = statements(images, depth.detach(), confidence.detach())

        def place(views: slice) -> list[Tensor]:
            with torch.autocast(images.device.type, enabled=False):
                heard = hear_witnesses(cameras, geometry.near, maps, views, geometry.witnesses[views])
            return self.head(cameras[views], images[views], depth[views], confidence[views], heard)

        means, quats, scales, opacities, auxiliary, colors = in_chunks(place, images)
        gaussians = Gaussians(means, quats, scales, opacities[:, 0], colors.unflatten(1, (-1, 3)))
        return PixelGaussians(gaussians, depth[:, 0], scales, auxiliary[:, 0])
