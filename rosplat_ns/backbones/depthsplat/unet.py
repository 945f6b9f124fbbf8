"""The U-Net that refines a cost volume. Its coarsest level attends across all views."""

import torch.nn.functional as F
from torch import nn

from rosplat_ns.backbones.depthsplat.layers import Maps, conv3, join

GROUPS = 8
HEAD_WIDTH = 32


class _Residual(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.in_layers = nn.Sequential(nn.GroupNorm(GROUPS, inputs), nn.SiLU(), conv3(inputs, width))
        self.out_layers = nn.Sequential(nn.GroupNorm(GROUPS, width), nn.SiLU(), nn.Identity(), conv3(width, width))
        self.skip_connection = nn.Identity() if inputs == width else nn.Conv2d(inputs, width, 1)

    def forward(self, maps: Maps) -> Maps:
        return self.skip_connection(maps) + self.out_layers(self.in_layers(maps))


class _AllViewAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Conv1d(width, 3 * width, 1)
        self.norm = nn.GroupNorm(GROUPS, width)
        self.proj_out = nn.Conv1d(width, width, 1)

    def forward(self, maps: Maps) -> Maps:
        grid = self.norm(maps).permute(0, 2, 3, 1)
        packed = F.linear(grid.flatten(0, 2), self.qkv.weight[..., 0], self.qkv.bias)
        heads = packed.unflatten(-1, (-1, 3, HEAD_WIDTH)).permute(2, 1, 0, 3)[:, None]
        attended = F.scaled_dot_product_attention(*heads)[0].transpose(0, 1).reshape(grid.shape)
        return maps + F.linear(attended, self.proj_out.weight[..., 0], self.proj_out.bias).permute(0, 3, 1, 2)


class _Down(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.op = conv3(width, width, stride=2)

    def forward(self, maps: Maps) -> Maps:
        return self.op(maps)


class _Up(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = conv3(width, width)

    def forward(self, maps: Maps) -> Maps:
        return self.conv(F.interpolate(maps, scale_factor=2.0))


class UNet(nn.Module):
    def __init__(self, width: int, levels: int) -> None:
        super().__init__()

        def block(inputs: int, level: int) -> nn.Sequential:
            attention = [_AllViewAttention(width)] if level == levels - 1 else []
            return nn.Sequential(_Residual(inputs, width), *attention)

        self.input_blocks = nn.ModuleList([nn.Sequential(conv3(width, width)), block(width, 0)])
        for level in range(1, levels):
            self.input_blocks.extend([nn.Sequential(_Down(width)), block(width, level)])
        self.middle_block = nn.Sequential(_Residual(width, width), nn.Identity(), _Residual(width, width))
        self.output_blocks = nn.ModuleList()
        for level in reversed(range(levels)):
            first, second = block(2 * width, level), block(2 * width, level)
            self.output_blocks.extend([first, second.append(_Up(width)) if level else second])
        self.out = nn.Sequential(nn.GroupNorm(GROUPS, width), nn.SiLU(), conv3(width, width))

    def forward(self, maps: Maps) -> Maps:
        skips = []
        for block in self.input_blocks:
            maps = block(maps)
            skips.append(maps)
        maps = self.middle_block(maps)
        for block in self.output_blocks:
            maps = block(join(maps, skips.pop()))
        return self.out(maps)
