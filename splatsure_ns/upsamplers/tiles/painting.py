"""Running a network on tiles and blending the results into one image."""

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.files.digests import digest
from splat_core.images.resampling import resize_planes
from splatsure_ns.upsamplers.interface import ByteImage, Images, Network, require_picture, to_images, to_pixels
from splatsure_ns.upsamplers.tiles.tiling import Span, Tile


@torch.no_grad()
def paint(canvas: ByteImage, photo: ByteImage, tiles: list[Tile], network: Network, context: int, seed: int) -> None:
    """Replace each tile's core on the canvas, which is on the CPU. The photo's device holds one result at a time."""
    scale = len(canvas) // len(photo)
    generator = torch.Generator().manual_seed(int(digest(seed, photo)[:15], 16))
    for tile in tiles:
        enlarged = _enlarge(to_images(photo[tile.window()]), network, scale, generator).cpu().clamp(0, 1)
        opacity = _opacity(tile.rows, context, scale)[:, None] * _opacity(tile.columns, context, scale)
        target = canvas[tile.window(scale)]
        target.copy_(to_pixels(to_images(target).lerp(enlarged, opacity)))


def _enlarge(image: Images, network: Network, scale: int, generator: torch.Generator) -> Images:
    """Apply the network as often as its own factor fits into the scale, at least once, then resize."""
    height, width = image.shape[2] * scale, image.shape[3] * scale
    while True:
        source, image = image, network(image, generator)
        require_picture(image, source)
        factor = image.shape[2] / source.shape[2]
        if factor <= 1 or image.shape[2] * factor > height:
            return resize_planes(image, (width, height))


def _opacity(span: Span, context: int, scale: int) -> Float[Tensor, " length"]:
    """1 on the core, fading out over the nearest quarter of the context, where the result is still good."""
    positions = torch.arange(span.window.start * scale, span.window.stop * scale)
    inside = positions.clamp(span.core.start * scale, span.core.stop * scale - 1)
    return (1 - (positions - inside).abs() / (context * scale / 4 + 1)).clamp(min=0)
