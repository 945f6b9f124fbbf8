"""From depth and the witnesses' testimony to a Gaussian for each pixel."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from rosplat_ns.backbones.sweep.depth import relief
from rosplat_ns.backbones.sweep.layers import UNet, box_blur, channels_last, conv
from rosplat_ns.backbones.sweep.shapes import footprints
from rosplat_ns.backbones.sweep.witnesses import TOLERANCE, Testimony
from splat_core.gaussians import SH_C0, rgb_to_sh
from splat_core.geometry.cameras import CameraBatch, image_grid, length

SIZE = 0.67
"""The untrained standard deviation in pixel footprints: about the least that leaves no gap at 8x."""
OFFSET = 0.6
"""Pixels by which the untrained Gaussians move towards the nearer side, on slopes well over `LEAST_SLOPE`."""
LEAST_SLOPE = 0.15
ENOUGH_VIEWS = 1.5
"""The network counts witnesses only so far, or it would extrapolate wildly past the view counts of its training."""
SH_C1 = SH_C0 * math.sqrt(3)
OUTPUTS = {"size": 3, "opacity": 1, "auxiliary": 1, "offset": 3, "depth": 1, "sharpen": 2}


class Head(nn.Module):
    """Its network starts silent, which leaves flat Gaussians on the footprints, faded where others see through them."""

    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(conv(23, 16), UNet((16, 32, 32)))
        self.outputs = nn.ModuleDict({name: conv(16, count, kernel=1, gain=0) for name, count in OUTPUTS.items()})

    def forward(
        self,
        cameras: CameraBatch,
        images: Tensor,
        depth: Float[Tensor, "n 1 h w"],
        confidence: Tensor,
        heard: Testimony,
    ) -> list[Tensor]:
        """One row for each pixel of: means, quaternions, scales, opacity, auxiliary opacity and SH colours."""
        height, width = depth.shape[-2:]
        fixed_depth = depth.detach()
        with torch.autocast(depth.device.type, enabled=False):
            quats, sides = footprints(cameras, fixed_depth[:, 0])
            pixel = 2 / (width * cameras.lenses[:, 0, 0, None, None, None])
            stretch = (sides[:, :1] / sides[:, 1:]).log()
            log_depth = fixed_depth.log()
            rises = _central_differences(log_depth) / pixel
            slope = box_blur(rises, 1)
            approach = -slope * (slope.square().sum(1, keepdim=True) + LEAST_SLOPE**2).rsqrt()
            detail = images - box_blur(images, 1)
            shape = [torch.asinh(rises), approach, stretch, relief(log_depth, pixel), relief(log_depth, 4 * pixel, 3)]
            said = torch.cat([heard.cues[:, :2].clamp(max=math.log1p(ENOUGH_VIEWS)), heard.cues[:, 2:]], dim=1)
            cues = [2 * images - 1, 8 * detail, 8 * heard.color_shift, said, 4 * confidence.detach() - 2, *shape]
        hidden = self.network(channels_last(torch.cat(cues, dim=1))).float().contiguous()

        with torch.autocast(depth.device.type, enabled=False):
            raw = {name: layer(hidden) for name, layer in self.outputs.items()}
            size, slant, thickness = (2 * (raw["size"] / 2).tanh()).split(1, dim=1)
            growth = torch.cat([size + slant * stretch / 2, size, size + thickness - 1], dim=1).exp()
            scales = SIZE * growth * torch.cat([sides, sides[:, 1:]], dim=1) * fixed_depth

            support, contradiction, *_, crowding = heard.cues.split(1, dim=1)
            doubt = 8 * (contradiction - support / 2).clamp(min=0) + 6 * (crowding - 0.5 - 4 * support).clamp(min=0)
            prior = 2.5 - doubt
            opacity, auxiliary = ((prior + 2 * raw[name]).sigmoid() for name in ("opacity", "auxiliary"))

            # Nearer Gaussians are drawn over their neighbours, which slides a slanted picture away. Slide it back.
            free, more = raw["offset"].tanh().split([2, 1], dim=1)
            offset_x, offset_y = (free / 2 + (OFFSET + more) * approach).flatten(2).unbind(1)
            offsets = torch.stack([offset_x * (2 / width), offset_y * (2 / height), torch.zeros_like(offset_x)], dim=1)
            rays = cameras.rays(image_grid(height, width, depth.device) + offsets)
            means = cameras.positions[..., None] + rays * (depth * (TOLERANCE * raw["depth"]).exp()).flatten(2)

            # Only sharpening is learned: freer colours fit the generated scenes' lighting, and did harm on real ones.
            own, others = raw["sharpen"].split(1, dim=1)
            shift = heard.color_shift
            colors = images + shift + 2 * own * detail + others * (shift - box_blur(shift, 1))
            harmonics = _harmonics(cameras, colors.flatten(2), heard.color_slopes.flatten(3), rays.detach())
        return [part.flatten(2).mT.flatten(0, 1) for part in (means, quats, scales, opacity, auxiliary, harmonics)]


def _central_differences(maps: Float[Tensor, "n 1 height width"]) -> Float[Tensor, "n 2 height width"]:
    padded = F.pad(maps, (1, 1, 1, 1), mode="replicate")
    across, down = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    return torch.cat([across, down], dim=1) / 2


def _harmonics(
    cameras: CameraBatch, colors: Float[Tensor, "n 3 pixels"], slopes: Float[Tensor, "n 2 3 pixels"], rays: Tensor
) -> Float[Tensor, "n 12 pixels"]:
    """Degree 1, showing `colors` along the pixel's own ray and changing by `slopes` along the camera's x and y."""
    gradient = (cameras.rotations[:, :2].mT @ slopes.flatten(2)).unflatten(2, (3, -1))
    constant = colors - (gradient * (rays / length(rays))[:, :, None]).sum(1)
    x, y, z = (gradient / SH_C1).unbind(1)
    return torch.cat([rgb_to_sh(constant), -y, z, -x], dim=1)
