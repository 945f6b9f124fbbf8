"""DepthSplat as a RoSplat backbone."""

from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from rosplat_ns.backbones.depthsplat.decode import SH_DEGREE, decode
from rosplat_ns.backbones.depthsplat.encoder import RAW_CHANNELS, Encoder
from rosplat_ns.backbones.depthsplat.layers import conv3
from rosplat_ns.backbones.depthsplat.matching import Neighbours
from rosplat_ns.backbones.depthsplat.releases import NEAR, Release
from rosplat_ns.backbones.interface import Backbone, PixelGaussians, PosedImages
from splat_core.gaussians import Gaussians

TYPICAL_NEAREST = 1.2
"""Where a view's nearest surface goes in the network's units: well inside its finely spaced depth candidates."""


class DepthSplatBackbone(Backbone):
    sh_degree = SH_DEGREE

    def __init__(self, release: Release, scene_scale: float | None = None) -> None:
        """`scene_scale` turns world units into the network's. By default it follows from the depth range."""
        super().__init__()
        self.max_scale, self.scene_scale = release.max_scale, scene_scale
        self.size_multiple = 4 * release.layout.sweep_strides[0]
        self.trained_overlap = release.most_views
        self.encoder = Encoder(release.layout, release.far)
        self.surface_opacity = conv3(RAW_CHANNELS, 1, edge="replicate")

    def load_released(self, state: dict[str, Tensor]) -> None:
        """Take the authors' tensors. The auxiliary opacity, which they lack, starts as a copy of the opacity."""
        added = {
            f"surface_opacity.{kind}": state[f"encoder.gaussian_head.2.{kind}"][:1].clone()
            for kind in ("weight", "bias")
        }
        self.load_state_dict({key: value.float() for key, value in (state | added).items()}, assign=True)

    def forward(self, inputs: PosedImages) -> PixelGaussians:
        images = inputs.images
        full_precision = torch.autocast(images.device.type, enabled=False)
        with full_precision:
            # The network reads raw depths and emits sizes in its own units, so the scene is scaled to suit it.
            scale = self.scene_scale or _suitable_scale(inputs.depth_range[:, 0])
            intrinsics = inputs.intrinsics / images.new_tensor([[images.shape[3]], [images.shape[2]], [1]])
            poses = inputs.world_to_camera.inverse()
            poses = torch.cat([poses[..., :3], poses[..., 3:] * scale], dim=-1)
            neighbours = Neighbours.nearest(intrinsics, poses)
        parts, depths, surface_logits = [], [], []
        groups = self.encoder.depth_predictor(images, neighbours)
        while groups:  # Each group's features are released as its Gaussians take their place.
            group = groups.pop(0)
            views = group.views
            depth, raw, hidden = self.encoder(images[views], group)
            surface_logits.append(self.surface_opacity(hidden).float().flatten())
            depths.append(depth[:, 0] / scale)
            with full_precision:
                part = decode(
                    raw.float(), depth, images[views], intrinsics[views], poses[views], poses[0, :3, :3], self.max_scale
                )
            parts.append(replace(part, means=part.means / scale, scales=part.scales / scale))
        gaussians = Gaussians.cat(parts)
        # Sizes come from their own raw channels alone, with no depth in them, so nothing needs detaching.
        return PixelGaussians(gaussians, torch.cat(depths), gaussians.scales, torch.cat(surface_logits).sigmoid())


def _suitable_scale(nearest: Float[Tensor, " views"]) -> Float[Tensor, ""]:
    return torch.maximum(TYPICAL_NEAREST / nearest.median(), NEAR / nearest.min())
