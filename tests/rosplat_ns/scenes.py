"""Small scenes with known answers."""

from dataclasses import replace
from functools import cache

import torch
import torch.nn.functional as F
from torch import nn

from rosplat_ns.backbones.interface import Backbone, PixelGaussians, PosedImages
from rosplat_ns.inputs.images import pose_images
from splat_core.gaussians import Gaussians, rgb_to_sh
from splat_core.scenes.raycast import RayCaster
from splat_core.scenes.scene import look_at
from splat_core.scenes.still_life import still_life
from splat_core.view import View

WALL_DEPTH = 2.0


def wall_view(x, size=24):
    """At (x, 0, 0), facing the wall z = 2. A pixel covers 2 / size of it."""
    pose = torch.eye(4)
    pose[0, 3] = -x
    return View(pose, torch.tensor([[size, 0, size / 2], [0, size, size / 2], [0, 0, 1.0]]), size, size)


def wall_inputs(positions, device="cpu", size=24):
    views = [wall_view(x, size) for x in positions]
    images = [torch.full((size, size, 3), 0.8, device=device)] * len(views)
    return pose_images(images, views, torch.tensor([[1.0, 8.0]] * len(views)), (size, size))


def unproject(inputs, depth):
    _, height, width = depth.shape
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    pixels = torch.stack([columns + 0.5, rows + 0.5, torch.ones(height, width)], dim=-1).view(-1, 3).to(depth.device)
    in_camera = pixels @ inputs.intrinsics.inverse().mT * depth.flatten(1)[..., None]
    return (F.pad(in_camera, (0, 1), value=1.0) @ inputs.world_to_camera.inverse().mT)[..., :3]


class WallBackbone(Backbone):
    """Knows the wall's depth, and has one raw output of each kind."""

    def __init__(self, opacity=0.3, size=0.6):
        super().__init__()
        logit = torch.tensor(opacity).logit()
        raw = {
            "depth": 0.0,
            "size": torch.tensor(size).log(),
            "opacity": logit,
            "auxiliary": logit,
            "turn": 0.0,
            "color": 0.0,
        }
        self.raw = nn.ParameterDict({name: torch.as_tensor(value).clone() for name, value in raw.items()})

    def forward(self, inputs: PosedImages):
        ones = torch.ones_like(inputs.images[:, 0])
        depth, each = WALL_DEPTH * self.raw["depth"].exp() * ones, ones.flatten()
        scales = (
            self.raw["size"].exp() * WALL_DEPTH / inputs.intrinsics[0, 0, 0] * torch.stack([each, each, each / 5], 1)
        )
        gaussians = Gaussians(
            unproject(inputs, depth).flatten(0, 1),
            torch.stack([each, (0.05 + self.raw["turn"]) * each, 0 * each, 0 * each], dim=1),
            scales,
            self.raw["opacity"].sigmoid() * each,
            rgb_to_sh(inputs.images.permute(0, 2, 3, 1).reshape(-1, 1, 3)) + self.raw["color"],
        )
        return PixelGaussians(gaussians, depth, scales, self.raw["auxiliary"].sigmoid() * each)


@cache
def room():
    return RayCaster(still_life())


def room_view(x, width=84, height=60):
    return look_at((x, -1.5, 1.4 + 0.1 * x * x), (0, 0, 0.9), 55, width, height)


def room_inputs(positions=(-0.41, -0.13, 0.16, 0.38), device="cpu", width=84, height=60):
    views = [room_view(x, width, height) for x in positions]
    images = [room().color(view).to(device) for view in views]
    return pose_images(images, views, torch.tensor([[0.7, 8.0]] * len(views)), (width, height))


def moved(world_to_camera, scale, rotation, shift):
    """The same cameras after the world's points x become scale · rotation · x + shift."""
    pose = world_to_camera.clone()
    pose[..., :3, :3] = world_to_camera[..., :3, :3] @ rotation.T
    pose[..., :3, 3] = scale * world_to_camera[..., :3, 3] - pose[..., :3, :3] @ shift
    return pose


def with_mask(inputs, rows, columns):
    masks = torch.ones_like(inputs.images[:, 0], dtype=torch.bool)
    masks[:, rows, columns] = False
    return replace(inputs, masks=masks)
