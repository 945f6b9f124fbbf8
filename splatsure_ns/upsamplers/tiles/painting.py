"""Running a network on tiles and blending the results into one image."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.files.digests import digest
from splat_core.images.resampling import resize_planes, size_of
from splatsure_ns.upsamplers.interface import ByteImage, Images, Network, require_picture, to_images, to_pixels
from splatsure_ns.upsamplers.tiles.tiling import Span, Tile


@dataclass(frozen=True)
class Crop:
    """What the network sees of one photo for one tile."""

    photo_digest: str
    tile: Tile
    pixels: ByteImage = field(compare=False)


@torch.no_grad()
def enlarge(crops: Sequence[Crop], network: Network, scale: int, seed: int, device: torch.device) -> list[Images]:
    """Apply the network as often as its own factor fits into the scale, at least once, then resize. On to the CPU."""
    images = [to_images(crop.pixels.to(device)) for crop in crops]
    sizes = [size_of(crop.pixels, scale) for crop in crops]
    seeds = (int(digest(seed, crop.photo_digest, crop.tile.window())[:15], 16) for crop in crops)
    generators = [torch.Generator().manual_seed(each) for each in seeds]
    unfinished = list(range(len(crops)))
    while places := unfinished:
        results = network([images[place] for place in places], [generators[place] for place in places])
        unfinished = []
        for place, result in zip(places, results, strict=True):
            require_picture(result, images[place])
            factor, images[place] = result.shape[2] / images[place].shape[2], result
            if factor > 1 and result.shape[2] * factor <= sizes[place][1]:
                unfinished.append(place)
    return [resize_planes(image, size).clamp(0, 1).cpu() for image, size in zip(images, sizes, strict=True)]


def paint(canvas: ByteImage, tile: Tile, enlarged: Images, context: int, scale: int) -> None:
    """Replace the tile's core on the canvas."""
    opacity = _opacity(tile.rows, context, scale)[:, None] * _opacity(tile.columns, context, scale)
    target = canvas[tile.window(scale)]
    target.copy_(to_pixels(to_images(target).lerp(enlarged, opacity)))


def _opacity(span: Span, context: int, scale: int) -> Float[Tensor, " length"]:
    """1 on the core, fading out over the nearest quarter of the context, where the result is still good."""
    positions = torch.arange(span.window.start * scale, span.window.stop * scale)
    inside = positions.clamp(span.core.start * scale, span.core.stop * scale - 1)
    return (1 - (positions - inside).abs() / (context * scale / 4 + 1)).clamp(min=0)
