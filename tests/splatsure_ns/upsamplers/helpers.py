from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw

from splatsure_ns.upsamplers import choose_upscaler
from splatsure_ns.upsamplers.interface import Photo


def drawing(seed, height, width):
    """Sharp-edged coloured shapes."""
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (width, height), "gray")
    for _ in range(height * width // 1500 + 4):
        corners = rng.uniform(0, (width, height)) + rng.uniform(-50, 50, (3, 2))
        ImageDraw.Draw(image).polygon(corners.flatten().tolist(), fill=tuple(rng.integers(0, 256, 3).tolist()))
    return image


def pixels_of(image):
    return torch.from_numpy(np.array(image))


def make_photo(seed=0, height=44, width=60, mask=None, path=Path("photo.png")):
    """`drawing(seed, 4 * height, 4 * width)`, shrunk."""
    pixels = pixels_of(drawing(seed, 4 * height, 4 * width).resize((width, height), Image.Resampling.BICUBIC))

    def read_aligned(other, scale):
        return pixels_of(Image.open(other).resize((width * scale, height * scale)))

    return Photo(path, pixels, mask, read_aligned)


def check_upsampler(config, photos, scale):
    choose_upscaler(config, photos, scale, "cpu").check()


def upsample_photos(config, photos, scale, weights=None, device="cpu"):
    return choose_upscaler(config, photos, scale, device).upscale(weights)


def with_room_for_batches(monkeypatch):
    """Has a CPU batch as a GPU with much free memory does."""
    monkeypatch.setattr("splatsure_ns.upsamplers.tiles.batching._headroom", lambda device: 1000.0)


def bicubic(pixels, scale):
    height, width = pixels.shape[:2]
    return pixels_of(Image.fromarray(pixels.numpy()).resize((width * scale, height * scale), Image.Resampling.BICUBIC))


def compact_network(factor=4, seed=0):
    """Real-ESRGAN's small architecture with random weights. It sees 4 pixels to each side."""
    from spandrel.architectures.Compact import Compact  # The other upsamplers' tests run without spandrel.

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Compact(num_feat=8, num_conv=2, upscale=factor).eval().requires_grad_(False)


def write_compact(path, factor=4, seed=0):
    torch.save({"params": compact_network(factor, seed).state_dict()}, path)
    return str(path)


def run_whole(network, pixels, passes=1, scale=None):
    image = pixels.permute(2, 0, 1)[None] / 255
    for _ in range(passes):
        image = network(image).clamp(0, 1)
    if scale:
        image = F.interpolate(image, [side * scale for side in pixels.shape[:2]], mode="bicubic", antialias=True)
    return (image[0].permute(1, 2, 0).clamp(0, 1) * 255).round().byte()


def levels_apart(first, second):
    return (first.int() - second.int()).abs().max().item()
