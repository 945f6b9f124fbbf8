"""From the network's 37 raw channels to Gaussians in the conventions of gsplat and PLY files."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from rosplat_ns.backbones.depthsplat.layers import Maps
from splat_core.gaussians import Gaussians, rgb_to_sh
from splat_core.geometry.transform import rotate_quats, sh_rotation

SH_DEGREE = 2
SH_DAMPING = (1.0, *[0.025] * 3, *[0.00625] * 5)
# The authors' rasterizer evaluates the usual basis at (z, x, y): the usual one, turned by this.
AUTHORS_AXES = ((0.0, 1.0, 0.0), (0.0, 0.0, 1.0), (1.0, 0.0, 0.0))


def decode(
    raw: Maps,
    depth: Maps,
    images: Maps,
    intrinsics: Float[Tensor, "views 3 3"],
    camera_to_world: Float[Tensor, "views 4 4"],
    upright: Float[Tensor, "3 3"],
    max_scale: float,
) -> Gaussians:
    """Intrinsics are normalized. `upright` rotates from the frame that stands in for the training data's world."""
    height, width = raw.shape[2:]
    rotation, position = camera_to_world[:, :3, :3], camera_to_world[:, None, :3, 3]
    opacity, offset, scale, quat, sh = _per_pixel(raw).split([1, 2, 3, 4, 27], dim=-1)
    y, x = torch.meshgrid(*(torch.arange(side, device=raw.device) for side in (height, width)), indexing="ij")
    uv = (torch.stack([x, y], dim=-1).flatten(0, 1) + offset.sigmoid()) / raw.new_tensor([width, height])
    rays = F.pad(uv, (0, 1), value=1.0) @ (rotation @ intrinsics.inverse()).mT
    colors = (sh.flatten(1).unflatten(1, (-1, 9)) @ _sh_to_world(rotation, upright).mT).unflatten(1, (-1, 3)).mT
    colors = colors + F.pad(rgb_to_sh(_per_pixel(images))[:, :, None], (0, 0, 0, 8))
    return Gaussians(
        means=(position + _per_pixel(depth) * rays).flatten(0, 1),
        quats=rotate_quats(F.normalize(quat.roll(1, -1), dim=-1), rotation).flatten(0, 1),
        scales=F.softplus(scale - 4).clamp(1e-10, max_scale).flatten(0, 1),
        opacities=opacity.sigmoid().flatten(),
        colors=colors.flatten(0, 1),
    )


def _per_pixel(maps: Maps) -> Float[Tensor, "views pixels channels"]:
    return maps.flatten(2).mT


def _sh_to_world(rotation: Float[Tensor, "views 3 3"], upright: Float[Tensor, "3 3"]) -> Float[Tensor, "views 9 9"]:
    # The authors rotate coefficients in a basis that is half a turn about y from the one that they render with. So
    # their colours depend on how the world is oriented, and we apply their rule in a frame tied to the cameras.
    half_turn = rotation.new_tensor([-1.0, 1.0, -1.0]).diag()
    turned = upright @ half_turn @ upright.T @ rotation @ half_turn @ rotation.new_tensor(AUTHORS_AXES)
    return sh_rotation(turned, SH_DEGREE) * rotation.new_tensor(SH_DAMPING)
