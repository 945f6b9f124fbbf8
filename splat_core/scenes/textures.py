"""Tileable procedural textures."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from splat_core.scenes.scene import Triple

Texture = Float[Tensor, "3 size size"]


class Painter:
    """Paints square textures, the same ones for the same seed and device."""

    def __init__(self, size: int, seed: int, device: torch.device | str = "cpu") -> None:
        self.size = size
        self._generator = torch.Generator(device).manual_seed(seed)
        steps = (torch.arange(size, device=device) + 0.5) / size
        self._y, self._x = torch.meshgrid(steps, steps, indexing="ij")

    def noise(self, falloff: float = 1.0, stretch: float = 1.0) -> Float[Tensor, "size size"]:
        """Unit variance, with amplitudes that fall as frequency^-falloff. Photos have a falloff near 1."""
        frequency = torch.fft.fftfreq(self.size, 1 / self.size, device=self._x.device)
        radius = torch.hypot(frequency[:, None], frequency[: self.size // 2 + 1] * stretch)
        field = torch.fft.irfft2(torch.fft.rfft2(self._random(self.size, self.size) - 0.5) * (radius + 2) ** -falloff)
        return (field - field.mean()) / field.std()

    def clouds(self, palette: Sequence[Triple], falloff: float = 1.2, stretch: float = 1.0) -> Texture:
        return self._blend(palette, torch.sigmoid(1.5 * self.noise(falloff, stretch)))

    def veins(self, palette: Sequence[Triple], count: int, waviness: float, stretch: float = 1.0) -> Texture:
        """Stripes, wood or marble, as the waviness grows."""
        phase = self._y * count + waviness * self.noise(2.0, stretch)
        return self._blend(palette, 0.5 + 0.5 * torch.sin(2 * torch.pi * phase))

    def tiles(self, palette: Sequence[Triple], across: int, down: int, joint: float, stagger: float = 0.0) -> Texture:
        """Bricks or a mosaic. The joints take the first colour and the tiles the others."""
        y = self._y * down
        x = (self._x * across + stagger * y.floor()) % across
        faces = self._blend(palette[1:], self._random(down, across)[y.long(), x.long() % across])
        in_joint = (y.frac() < joint) | (x.frac() < joint * across / down)
        return torch.where(in_joint, self._colors(palette)[0, :, None, None], faces)

    def checks(self, palette: Sequence[Triple], count: int) -> Texture:
        """Gingham: two sets of stripes, laid over each other."""
        return self._blend(palette, ((self._x * count).frac().round() + (self._y * count).frac().round()) / 2)

    def flakes(self, palette: Sequence[Triple], counts: Sequence[int], raggedness: float = 0.0) -> Texture:
        """Layers of discs, so many across in each, on the first colour. Like photos, it has edges at every scale."""
        texture = self._colors(palette)[0, :, None, None].expand(3, self.size, self.size)
        warp_x, warp_y = raggedness * self.noise(1.8), raggedness * self.noise(1.8)
        for count in counts:
            shift = self._random(2)
            x, y = (self._x + warp_x + shift[0]) * count % count, (self._y + warp_y + shift[1]) * count % count
            centre_x, centre_y, size, shade = self._random(4, count, count)[:, y.long() % count, x.long() % count]
            radius = 0.7 * size - 0.2
            distance = torch.hypot(
                x.frac() - radius - centre_x * (1 - 2 * radius), y.frac() - radius - centre_y * (1 - 2 * radius)
            )
            texture = torch.where(distance < radius, self._blend(palette[1:], shade), texture)
        return texture

    def grain(self, texture: Texture, strength: float, falloff: float = 0.7) -> Texture:
        return (texture * (1 + strength * self.noise(falloff))).clamp(0, 1)

    def _random(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, device=self._x.device)

    def _colors(self, palette: Sequence[Triple]) -> Float[Tensor, "colors 3"]:
        return torch.tensor(palette, dtype=torch.float32, device=self._x.device)

    def _blend(self, palette: Sequence[Triple], position: Float[Tensor, "size size"]) -> Texture:
        ramp = F.interpolate(self._colors(palette).T[None], size=256, mode="linear", align_corners=True)[0]
        return ramp[:, (position * 255).long()]
