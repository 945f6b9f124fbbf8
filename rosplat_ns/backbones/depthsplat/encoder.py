"""The whole network of a released checkpoint."""

import torch
import torch.nn.functional as F
from torch import nn

from rosplat_ns.backbones.depthsplat.depth import DepthPredictor, Matched
from rosplat_ns.backbones.depthsplat.layers import Maps, conv3, join
from rosplat_ns.backbones.depthsplat.releases import Layout

RAW_CHANNELS = 37
# The widest full-size maps set the peak memory, so a CPU takes them in bands that overlap by three convolutions.
CPU_BAND_ROWS, REACH = 64, 3


class Encoder(nn.Module):
    def __init__(self, layout: Layout, far: float) -> None:
        super().__init__()
        width = 2 * layout.upsampler_width
        self.depth_predictor = DepthPredictor(layout, far)
        self.feature_upsampler = self.depth_predictor.new_upsampler(width, with_depth=False)
        self.gaussian_regressor = nn.Sequential(conv3(width + 5, 64), nn.GELU(), conv3(64, 64))
        self.gaussian_head = nn.Sequential(
            conv3(width + 68, RAW_CHANNELS, edge="replicate"),
            nn.GELU(),
            conv3(RAW_CHANNELS, RAW_CHANNELS, edge="replicate"),
        )

    def forward(self, images: Maps, group: Matched) -> tuple[Maps, Maps, Maps]:
        """For one group of views from `depth_predictor`: depth, the raw outputs, and the layer before those."""
        depth = self.depth_predictor.full_size_depth(group)
        features = self.feature_upsampler(group.taps, *self.depth_predictor.guides(group.cnn, group.multi_view))
        confidence = F.interpolate(group.confidences[-1], images.shape[2:])
        height = images.shape[2]
        rows = height if images.is_cuda else CPU_BAND_ROWS
        bands = []
        for top in range(0, height, rows):
            start = max(0, top - REACH)
            band = [maps[:, :, start : top + rows + REACH] for maps in (images, depth, confidence, features)]
            bands.append(self._hidden(*band)[:, :, top - start :][:, :, :rows])
        hidden = torch.cat(bands, dim=2)
        return depth, self.gaussian_head[2](hidden), hidden

    def _hidden(self, images: Maps, depth: Maps, confidence: Maps, features: Maps) -> Maps:
        regressed = self.gaussian_regressor(join(images, depth, confidence, features))
        return self.gaussian_head[:2](join(regressed, images, features, confidence))
