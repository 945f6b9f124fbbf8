"""Running a network on tiles and blending the results into one image."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from PIL import Image
from torch import Tensor

from splat_core.files.digests import digest
from splatsure_ns.upsamplers.interface import Images, Network, Pixels, require_picture, resize, to_images, to_pixels
from splatsure_ns.upsamplers.tiles.tiling import Span, Tile


def bicubic(pixels: Pixels, scale: int) -> Pixels:
    image = Image.fromarray(pixels.cpu().numpy())
    enlarged = image.resize((image.width * scale, image.height * scale), Image.Resampling.BICUBIC)
    return torch.from_numpy(np.array(enlarged))


@dataclass(frozen=True)
class Painter:
    network: Network
    device: torch.device
    scale: int
    context: int
    seed: int

    @torch.no_grad()
    def paint(self, canvas: Pixels, photo: Pixels, tiles: list[Tile]) -> None:
        """Replace each tile's core on the canvas. The device only ever holds one tile."""
        generator = torch.Generator().manual_seed(int(digest(self.seed, photo)[:15], 16))
        for tile in tiles:
            source = to_images(photo[tile.window()].to(self.device))
            enlarged = self._enlarge(source, generator).cpu().clamp(0, 1)
            opacity = self._opacity(tile.rows)[:, None] * self._opacity(tile.columns)
            target = canvas[tile.window(self.scale)]
            target.copy_(to_pixels(to_images(target).lerp(enlarged, opacity)))

    def _enlarge(self, image: Images, generator: torch.Generator) -> Images:
        """Apply the network as often as its own factor fits into the scale, at least once, then resize."""
        height, width = image.shape[2] * self.scale, image.shape[3] * self.scale
        while True:
            source, image = image, self.network(image, generator)
            require_picture(image, source)
            factor = image.shape[2] / source.shape[2]
            if factor <= 1 or image.shape[2] * factor > height:
                return resize(image, height, width)

    def _opacity(self, span: Span) -> Float[Tensor, " length"]:
        """1 on the core, fading out over the nearest quarter of the context, where the result is still good."""
        positions = torch.arange(span.window.start * self.scale, span.window.stop * self.scale)
        inside = positions.clamp(span.core.start * self.scale, span.core.stop * self.scale - 1)
        return (1 - (positions - inside).abs() / (self.context * self.scale / 4 + 1)).clamp(min=0)
