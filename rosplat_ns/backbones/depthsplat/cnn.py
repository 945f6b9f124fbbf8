"""The convolutional features of one view."""

import torch.nn.functional as F
from torch import nn

from rosplat_ns.backbones.depthsplat.layers import Maps, conv3

CNN_WIDTHS = (64, 96, 128)


def _instance_norm(maps: Maps) -> Maps:
    # Unlike `instance_norm`, this keeps channels-last memory.
    return F.group_norm(maps, maps.shape[1])


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = conv3(inputs, outputs, stride, bias=False)
        self.conv2 = conv3(outputs, outputs, bias=False)
        self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride)) if inputs != outputs else None

    def forward(self, maps: Maps) -> Maps:
        skip = maps if self.downsample is None else _instance_norm(self.downsample(maps))
        for conv in (self.conv1, self.conv2):
            maps = _instance_norm(conv(maps)).relu_()
        return (skip + maps).relu_()


class Cnn(nn.Module):
    def __init__(self, last_stride: int) -> None:
        super().__init__()
        fine, middle, coarse = CNN_WIDTHS
        self.strides = (2, last_stride // 2, last_stride)
        self.conv1 = nn.Conv2d(3, fine, 7, stride=2, padding=3, bias=False)
        self.layer1 = nn.Sequential(_Block(fine, fine, 1), _Block(fine, fine, 1))
        self.layer2 = nn.Sequential(_Block(fine, middle, last_stride // 4), _Block(middle, middle, 1))
        self.layer3 = nn.Sequential(_Block(middle, coarse, 2), _Block(coarse, coarse, 1))
        self.conv2 = nn.Conv2d(coarse, coarse, 1)

    def forward(self, images: Maps) -> list[Maps]:
        fine = self.layer1(_instance_norm(self.conv1(images)).relu_())
        middle = self.layer2(fine)
        return [fine, middle, self.conv2(self.layer3(middle))]
