"""Depth from several views: features, plane sweeps, and a full-size correction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import nn

from rosplat_ns.backbones.depthsplat.cnn import CNN_WIDTHS, Cnn
from rosplat_ns.backbones.depthsplat.layers import Maps, conv3, doubled, join, resize, view_groups
from rosplat_ns.backbones.depthsplat.matching import Neighbours, cost_volume
from rosplat_ns.backbones.depthsplat.releases import NEAR, Layout
from rosplat_ns.backbones.depthsplat.transformer import WIDTH, MultiViewTransformer
from rosplat_ns.backbones.depthsplat.unet import GROUPS, UNet
from rosplat_ns.backbones.depthsplat.upsampler import GUIDE_STRIDES, Upsampler
from rosplat_ns.backbones.depthsplat.vit import Vit

PLANES = (128, 32)
IMAGE_MEAN, IMAGE_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

T = TypeVar("T")


@dataclass(frozen=True)
class Matched:
    """What is known of a group of views once they have met the others. None of it is full size."""

    views: slice
    cnn: list[Maps]
    taps: list[Maps]
    multi_view: list[Maps]
    """One entry for each sweep, coarsest first, as in the next two lists."""
    inverse_depths: list[Maps]
    confidences: list[Maps]


def _pyramid(width: int) -> nn.ModuleDict:
    step = nn.Sequential(nn.ConvTranspose2d(width, width // 2, 2, stride=2), nn.GELU(), conv3(width // 2, width // 2))
    return nn.ModuleDict({"stages": nn.ModuleDict({"1": step})})


def _by_stride(items: Sequence[T], strides: Sequence[int]) -> list[list[T]]:
    return [[item for item, at in zip(items, strides, strict=True) if at == stride] for stride in GUIDE_STRIDES]


class DepthPredictor(nn.Module):
    def __init__(self, layout: Layout, far: float) -> None:
        super().__init__()
        self.layout, self.limits = layout, (1 / far, 1 / NEAR)
        self.backbone = Cnn(layout.sweep_strides[0])
        self.transformer = MultiViewTransformer()
        self.pretrained = Vit(layout.vit_width, layout.vit_taps)
        if len(layout.sweep_strides) > 1:
            self.mv_pyramid, self.mono_pyramid = _pyramid(WIDTH), _pyramid(layout.vit_width)
        self.regressor, self.regressor_residual, self.depth_head = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for scale in range(len(layout.sweep_strides)):
            width = WIDTH >> scale
            inputs = PLANES[scale] + CNN_WIDTHS[2 - scale] + width + (layout.vit_width >> scale)
            entry = [conv3(inputs, width), nn.GroupNorm(GROUPS, width), nn.GELU()]
            self.regressor.append(nn.Sequential(*entry, UNet(width, 3 + scale), conv3(width, width)))
            self.regressor_residual.append(nn.Conv2d(inputs, width, 1))
            self.depth_head.append(
                nn.Sequential(
                    conv3(width, 2 * width, edge="replicate"),
                    nn.GELU(),
                    conv3(2 * width, PLANES[scale], edge="replicate"),
                )
            )
        width = layout.upsampler_width
        self.upsampler = self.new_upsampler(width, with_depth=True)
        self.upsampler.scratch["output_conv"] = nn.Sequential(
            conv3(width, width // 2, edge="replicate"),
            nn.GELU(),
            conv3(width // 2, 16, edge="replicate"),
            nn.GELU(),
            nn.Conv2d(16, 1, 1),
        )

    def new_upsampler(self, width: int, with_depth: bool) -> Upsampler:
        multi_view = [WIDTH >> scale for scale in range(len(self.layout.sweep_strides))]
        cnn, matched = self.guides(CNN_WIDTHS, multi_view, 1 if with_depth else None)
        return Upsampler(self.layout.vit_width, width, [sum(a + b) for a, b in zip(cnn, matched, strict=True)])

    def guides(
        self, cnn: Sequence[T], multi_view: Sequence[T], inverse_depth: T | None = None
    ) -> tuple[list[list[T]], list[list[T]]]:
        """Sort maps, or their widths, by the level of an upsampler that they enter."""
        strides = self.layout.sweep_strides
        if inverse_depth is not None:
            multi_view, strides = [*multi_view, inverse_depth], (*strides, strides[-1])
        return _by_stride(cnn, self.backbone.strides), _by_stride(multi_view, strides)

    def forward(self, images: Maps, neighbours: Neighbours) -> list[Matched]:
        mean, deviation = images.new_tensor([IMAGE_MEAN, IMAGE_DEVIATION])[..., None, None]
        slices = view_groups(images)
        groups = []
        for views in slices:
            normalized = join((images[views] - mean) / deviation)
            groups.append(Matched(views, self.backbone(normalized), self.pretrained(normalized), [], [], []))
        multi_view = self.transformer(torch.cat([group.cnn[2] for group in groups]), neighbours.indices, slices)
        self._sweep(0, multi_view, neighbours, groups)
        if len(self.layout.sweep_strides) > 1:
            self._sweep(1, self.mv_pyramid.get_submodule("stages.1")(multi_view), neighbours, groups)
        return groups

    def full_size_depth(self, group: Matched) -> Maps:
        coarse = group.inverse_depths[-1]
        features = self.upsampler(group.taps, *self.guides(group.cnn, group.multi_view, coarse))
        correction = self.upsampler.scratch["output_conv"](features)
        return 1 / (resize(coarse, correction.shape[2:]) + correction).clamp(*self.limits)

    def _sweep(self, scale: int, multi_view: Maps, neighbours: Neighbours, groups: list[Matched]) -> None:
        """Add this scale's results to each group. The wide input of the U-Net exists for one group at a time."""
        first, *rest = self.regressor[scale].children()
        entries, shortcuts = [], []
        for group in groups:
            group.multi_view.append(multi_view[group.views])
            views = range(len(multi_view))[group.views]
            candidates = self._candidates(scale, group)
            cost = torch.stack(
                [cost_volume(multi_view, neighbours, *each) for each in zip(views, candidates, strict=True)]
            )
            wide = join(
                cost.permute(0, 3, 1, 2), group.cnn[2 - scale], group.multi_view[scale], self._mono(scale, group)
            )
            entries.append(first(wide))
            shortcuts.append(self.regressor_residual[scale](wide))
        refined = nn.Sequential(*rest)(torch.cat(entries))
        for group, shortcut in zip(groups, shortcuts, strict=True):
            probabilities = self.depth_head[scale](refined[group.views] + shortcut).float().softmax(dim=1)
            group.inverse_depths.append((probabilities * self._candidates(scale, group)).sum(1, keepdim=True))
            group.confidences.append(probabilities.amax(1, keepdim=True))

    def _candidates(self, scale: int, group: Matched) -> Maps:
        """Inverse depths: evenly over the whole range at first, then closely around the coarse answer."""
        views, _, height, width = group.multi_view[scale].shape
        steps = torch.linspace(0, 1, PLANES[scale], device=group.cnn[0].device)[:, None, None]
        low, high = self.limits
        if scale == 0:
            return (low + steps * (high - low)).expand(views, -1, height, width)
        centre, spacing = doubled(group.inverse_depths[0].detach()), (high - low) / (PLANES[0] - 1) / 2
        half = PLANES[scale] // 2
        return torch.lerp(
            (centre - half * spacing).clamp(min=low), (centre + (half - 1) * spacing).clamp(max=high), steps
        )

    def _mono(self, scale: int, group: Matched) -> Maps:
        maps = resize(group.taps[-1], [side // 4 for side in group.cnn[0].shape[2:]])
        if self.layout.sweep_strides[0] == 4:
            maps = doubled(maps)
        return self.mono_pyramid.get_submodule("stages.1")(maps) if scale else maps
