"""The DPT upsampler, which merges the ViT's taps with the matching features into full-size maps."""

import torch.nn.functional as F
from torch import nn

from rosplat_ns.backbones.depthsplat.layers import Maps, conv3, doubled, join, resize

GUIDE_STRIDES = (2, 4, 8)


class _Unit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv3(width, width), conv3(width, width)

    def forward(self, maps: Maps) -> Maps:
        return maps + self.conv2(self.conv1(F.relu(maps)).relu_())


class _Fusion(nn.Module):
    def __init__(self, width: int, coarsest: bool) -> None:
        super().__init__()
        self.out_conv = nn.Conv2d(width, width, 1)
        self.resConfUnit1 = None if coarsest else _Unit(width)
        self.resConfUnit2 = _Unit(width)

    def forward(self, lateral: Maps, coarser: Maps | None) -> Maps:
        maps = lateral if self.resConfUnit1 is None else coarser + self.resConfUnit1(lateral)
        # A 1x1 convolution commutes with resizing, so here and below it runs at the smaller size.
        return doubled(self.out_conv(self.resConfUnit2(maps)))


class Upsampler(nn.Module):
    def __init__(self, vit_width: int, width: int, guide_widths: list[int]) -> None:
        """`guide_widths` counts the channels that join the ViT's at each of `GUIDE_STRIDES`."""
        super().__init__()
        widths = [vit_width // 8, vit_width // 4, vit_width // 2, vit_width]
        self.concat_projects = nn.ModuleList(
            nn.Conv2d(own + guide, own, 1) for own, guide in zip(widths[:3], guide_widths, strict=True)
        )
        self.projects = nn.ModuleList(nn.Conv2d(vit_width, own, 1) for own in widths)
        self.resize_layers = nn.ModuleList(
            [
                nn.ConvTranspose2d(widths[0], widths[0], 4, stride=4),
                nn.ConvTranspose2d(widths[1], widths[1], 2, stride=2),
                nn.Identity(),
                conv3(vit_width, vit_width, stride=2),
            ]
        )
        self.scratch = nn.ModuleDict()
        for number, own in enumerate(widths, start=1):
            self.scratch[f"layer{number}_rn"] = conv3(own, width, bias=False)
            self.scratch[f"refinenet{number}"] = _Fusion(width, coarsest=number == 4)

    def forward(self, taps: list[Maps], cnn: list[list[Maps]], matched: list[list[Maps]]) -> Maps:
        """`cnn` and `matched` list the maps at each of `GUIDE_STRIDES`."""
        eighth = [side // 4 for side in cnn[0][0].shape[2:]]
        maps = None
        for level in (3, 2, 1, 0):
            lateral = self.resize_layers[level](resize(self.projects[level](taps[level]), eighth))
            if level < 3:
                # The finest level takes the ViT's channels last; the others take them in the middle.
                parts = [lateral, *matched[level]] if level else [*matched[level], lateral]
                lateral = self.concat_projects[level](join(*cnn[level], *parts))
            maps = self.scratch[f"refinenet{level + 1}"](self.scratch[f"layer{level + 1}_rn"](lateral), maps)
        assert maps is not None
        return maps
