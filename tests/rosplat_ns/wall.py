"""A third backbone, as small as one can be, and a scene that it suits: a picture on a wall at z = DISTANCE."""

import io
import json

import torch
import torch.nn.functional as F
from PIL import Image

from rosplat_ns.backbones.interface import Backbone, PixelGaussians
from splat_core.gaussians import Gaussians, rgb_to_sh
from splat_core.geometry.cameras import image_grid

DISTANCE = 4.0


class Flat(Backbone):
    """Puts every pixel midway through its depth range, and learns a correction to its colour and size."""

    def __init__(self):
        super().__init__()
        self.head = torch.nn.Conv2d(3, 5, 1)
        self.unused = torch.nn.Parameter(torch.zeros(1))
        torch.nn.init.zeros_(self.head.weight)
        torch.nn.init.constant_(self.head.bias, -0.2)

    def forward(self, inputs):
        count, _, height, width = inputs.images.shape
        color, size, auxiliary = self.head(inputs.images).float().flatten(2).mT.flatten(0, 1).split([3, 1, 1], dim=1)
        with torch.autocast(color.device.type, enabled=False):
            cameras, depth = inputs.cameras, inputs.depth_range.prod(1).sqrt()[:, None, None]
            means = cameras.positions[..., None] + cameras.rays(image_grid(height, width, color.device)) * depth
        footprint = (depth[:, 0] / inputs.intrinsics[:, 0, :1]).repeat_interleave(height * width, dim=0)
        scales, ones = (footprint * size.exp()).expand(-1, 3), torch.ones_like(size)
        colors = rgb_to_sh(inputs.images.flatten(2).mT.flatten(0, 1) + color)[:, None]
        gaussians = Gaussians(means.mT.flatten(0, 1), F.pad(ones, (0, 3)), scales, 0.9 * ones[:, 0], colors)
        return PixelGaussians(gaussians, depth.expand(count, height, width), scales, auxiliary[:, 0].sigmoid())


def build(config, pretrained):
    return Flat()


def wall_colors(world_to_camera, intrinsics, width, height, phase=0.0):
    y, x = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    pose = world_to_camera.inverse()
    rays = torch.stack([x, y, torch.ones_like(x)], -1) @ (pose[:3, :3] @ intrinsics.inverse()).T
    points = pose[:3, 3] + rays * (DISTANCE - pose[2, 3]) / rays[..., 2:]
    return 0.5 + 0.4 * (points[..., :2] @ torch.tensor([[3.0, 1, -2], [1, -3, 2]]) + phase).sin()


def clip(key, frames=20, step=0.04, focal=0.9, phase=0.0):
    """A 64x36 sideways pass along the wall, slightly rolled and off centre, in pixelSplat's form."""
    cameras, images = [], []
    for number in range(frames):
        world_to_camera = torch.eye(4)
        world_to_camera[:2, :2] = torch.tensor([[0.96, -0.28], [0.28, 0.96]])
        world_to_camera[0, 3] = -step * number
        lens = [focal, focal * 64 / 36, 0.47, 0.52]
        intrinsics = torch.tensor([[64 * lens[0], 0, 64 * lens[2]], [0, 36 * lens[1], 36 * lens[3]], [0, 0, 1]])
        file = io.BytesIO()
        Image.fromarray((wall_colors(world_to_camera, intrinsics, 64, 36, phase) * 255).round().byte().numpy()).save(
            file, "PNG"
        )
        images.append(torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8))
        cameras.append([*lens, 0, 0, *world_to_camera[:3].flatten().tolist()])
    return {
        "key": key,
        "url": "",
        "timestamps": torch.arange(frames),
        "cameras": torch.tensor(cameras),
        "images": images,
    }


def write_chunks(folder, chunks):
    folder.mkdir(parents=True)
    for number, clips in enumerate(chunks):
        torch.save(clips, folder / f"{number:06d}.torch")
    index = {each["key"]: f"{number:06d}.torch" for number, clips in enumerate(chunks) for each in clips}
    (folder / "index.json").write_text(json.dumps(index))


def write_data_set(root):
    write_chunks(root / "train", [[clip(f"train{a}{b}", phase=a + b / 2) for b in range(2)] for a in range(2)])
    write_chunks(root / "test", [[clip("test0"), clip("test1", phase=1), clip("test2", phase=2)]])
    return root
