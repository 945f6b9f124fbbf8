"""The few kinds of layer that the sweep's networks are made of."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

CONVOLUTIONS = {2: nn.Conv2d, 3: nn.Conv3d}


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, gain: float = 1.0, dims: int = 2) -> nn.Module:
    """With a gain of 0 the layer starts silent, so that what it corrects works before any training."""
    layer = CONVOLUTIONS[dims](inputs, outputs, kernel, stride, padding=(kernel - 1) // 2)
    nn.init.normal_(layer.weight, std=gain * (inputs * kernel**dims) ** -0.5)
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer


def channels_last(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last if maps.ndim == 4 else torch.channels_last_3d)


class Residual(nn.Module):
    def __init__(self, width: int, dims: int = 2) -> None:
        super().__init__()
        self.conv = conv(width, width, gain=0.5, dims=dims)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.conv(F.leaky_relu(maps, 0.1))


class UNet(nn.Module):
    """Takes and returns `widths[0]` channels, at any size."""

    def __init__(self, widths: Sequence[int], dims: int = 2) -> None:
        super().__init__()
        self.before, self.after = Residual(widths[0], dims), Residual(widths[0], dims)
        self.inner = None
        if len(widths) > 1:
            self.inner = nn.Sequential(
                nn.LeakyReLU(0.1),
                conv(widths[0], widths[1], stride=2, gain=1.3, dims=dims),
                UNet(widths[1:], dims),
                conv(widths[1], widths[0], kernel=1, gain=0.5, dims=dims),
                nn.Upsample(scale_factor=2),
            )

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.before(maps)
        if self.inner is not None:
            maps = maps + self.inner(maps)[(..., *map(slice, maps.shape[2:]))].to(maps.dtype)
        return self.after(maps)


class Enlarge(nn.Module):
    """Doubles a map's size by learned means of 3x3 neighbours (as in RAFT), which keep edges. It starts bilinear."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weights = conv(width, 36, kernel=1, gain=0)
        line = torch.tensor([[0.25, 0.75, 0.003], [0.003, 0.75, 0.25]])
        with torch.no_grad():
            self.weights.get_parameter("bias").copy_(torch.einsum("ay,bx->yxab", line, line).log().flatten())

    def forward(self, maps: Float[Tensor, "n channels h w"], hidden: Tensor) -> Float[Tensor, "n channels 2*h 2*w"]:
        count, channels, height, width = maps.shape
        weights = self.weights(hidden).float().contiguous().view(count, 1, 9, 4, height, width).softmax(2)
        padded = F.pad(maps, (1, 1, 1, 1), mode="replicate")
        around = torch.stack([padded[..., y : y + height, x : x + width] for y in range(3) for x in range(3)], dim=2)
        return F.pixel_shuffle((weights * around[:, :, :, None]).sum(2).flatten(1, 2), 2)


def box_blur(maps: Float[Tensor, "n channels height width"], radius: int) -> Float[Tensor, "n channels height width"]:
    height, width = maps.shape[-2:]
    padded, taps = F.pad(maps, (radius,) * 4, mode="replicate"), range(1, 2 * radius + 1)
    rows = sum((padded[..., tap : tap + height, :] for tap in taps), padded[..., :height, :])
    return sum((rows[..., tap : tap + width] for tap in taps), rows[..., :width]) / (2 * radius + 1) ** 2
