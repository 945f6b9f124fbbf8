"""Coarse-to-fine depth: two sweeps of the whole range at 1/8 size, then local searches at 1/4 and 1/2."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from rosplat_ns.backbones.sweep.layers import Enlarge, Residual, UNet, box_blur, channels_last, conv
from rosplat_ns.backbones.sweep.matching import CUES, Level, Matcher
from rosplat_ns.backbones.sweep.rig import Rig
from splat_core.geometry.cameras import dilate

COARSEST_STRIDE = 8
PLANES = 48
CUDA_PIXELS_AT_ONCE = 2**21
CPU_PIXELS_AT_ONCE = 2**16

Estimate = Float[Tensor, "views 2 height width"]
"""Nearness, and a confidence that is a half where the depth is expected to be 2% wrong."""


@dataclass(frozen=True)
class DepthOutput:
    estimates: list[Estimate]
    """After each stage. The last is at full size."""
    plane_logits: list[Float[Tensor, "views planes rows columns"]]
    """Of each sweep."""


def in_chunks(function: Callable[[slice], Sequence[Tensor]], images: Tensor, least: int = 1) -> list[Tensor]:
    """Run on a few views at a time, which bounds the memory and keeps a CPU's work in its cache."""
    count, _, height, width = images.shape
    step = max(least, (CUDA_PIXELS_AT_ONCE if images.is_cuda else CPU_PIXELS_AT_ONCE) // (height * width))
    results = [function(slice(start, start + step)) for start in range(0, count, step)]
    return [torch.cat(parts) if len(parts) > 1 else parts[0] for parts in zip(*results, strict=True)]


class Encoder(nn.Module):
    """Context and matching descriptors at 1/2, 1/4 and 1/8 size."""

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(conv(inputs, width, kernel=4, stride=2), *(Residual(width) for _ in range(depth)))
            for inputs, width, depth in ((6, 32, 1), (32, 48, 2), (48, 64, 3))
        )
        self.describe = nn.ModuleList(conv(width, size, kernel=1) for width, size in ((32, 8), (48, 16), (64, 16)))

    def forward(self, images: Float[Tensor, "views 3 height width"]) -> list[Tensor]:
        maps, outputs = channels_last(torch.cat([2 * images - 1, local_detail(images)], dim=1)), []
        for stage, describe in zip(self.stages, self.describe, strict=True):
            maps = stage(maps)
            outputs += [maps, describe(maps)]
        return outputs


def local_detail(images: Float[Tensor, "n 3 height width"]) -> Float[Tensor, "n 3 height width"]:
    """Fine structure with its contrast compressed, so that faint texture matches as well as strong."""
    detail = images - box_blur(images, 3)
    return 2 * detail / (detail.abs() + 0.05)


class Sweep(nn.Module):
    """Planes evenly spaced in nearness, cleaned by a 3D network.

    Given the estimates of an earlier sweep, it also knows what hides each pixel and where the partners put surfaces.
    """

    def __init__(self) -> None:
        super().__init__()
        self.match = Matcher()
        self.from_cues = conv(CUES + 2, 16, kernel=1, gain=2, dims=3)
        self.from_context = conv(64, 16, kernel=1, gain=0.3)
        self.network = UNet((16, 32, 48, 48), dims=3)
        self.to_logits = conv(16, 1, kernel=1, gain=0, dims=3)
        self.log_sharpness = nn.Parameter(torch.tensor(3.0))
        self.to_hidden = nn.Sequential(conv(64 + 16 + 2, 48), Residual(48))
        self.enlarge = Enlarge(48)

    def forward(self, level: Level, rig: Rig, views: slice, estimates: Estimate) -> tuple[Estimate, Tensor, Tensor]:
        """The new estimate, each plane's logit, and a summary for `hand_on`."""
        estimates = estimates.detach()
        nearness, confidence = estimates[views].split(1, dim=1)
        shares = torch.linspace(0, 1, PLANES, device=nearness.device)[:, None, None]
        farthest = rig.farthest[views, None, None, None]
        planes = (farthest + (1 - farthest) * shares).expand(-1, -1, *nearness.shape[-2:])
        cues, cost = self.match(level, rig, views, torch.cat([nearness, planes], dim=1), estimates)
        earlier = confidence * (16 * (planes - nearness)).tanh()
        volume = self.from_cues(channels_last(torch.cat([cues[:, :, 1:], planes[:, None], earlier[:, None]], dim=1)))
        volume = self.network(volume + self.from_context(level.context[views])[:, :, None])
        cost = box_blur(box_blur(cost[:, 1:], 1), 1)
        logits = self.to_logits(volume)[:, 0].float() - self.log_sharpness.exp() * cost

        # The mean of two peaks would be in empty space, so only the planes around the best one count.
        chances = logits.softmax(1)
        near_best = chances * ((shares - logits.argmax(1, keepdim=True) / (PLANES - 1)).abs() < 4.5 / PLANES)
        confidence = near_best.sum(1, keepdim=True)
        estimate = torch.cat([(near_best * planes).sum(1, keepdim=True) / confidence, confidence], dim=1)
        return estimate, logits, (volume * chances.detach()[:, None].to(volume.dtype)).sum(2)

    def hand_on(self, context: Tensor, pixel: Tensor, estimate: Estimate, summary: Tensor) -> tuple[Estimate, Tensor]:
        """The estimate and a hidden state at twice the size."""
        nearness, confidence = estimate.detach().split(1, dim=1)
        shape = relief(nearness, COARSEST_STRIDE * pixel[:, None, None, None])
        hidden = self.to_hidden(channels_last(torch.cat([context, summary, shape, confidence], dim=1)))
        return self.enlarge(estimate, hidden), F.interpolate(hidden, scale_factor=2)


def relief(nearness: Tensor, step: Tensor, radius: int = 1) -> Tensor:
    """How far each pixel stands out from those around it, in steps, compressed."""
    return torch.asinh((nearness - box_blur(nearness, radius)) / step)


class Search(nn.Module):
    """Tries steps to either side of the estimate, and the nearest and farthest surface close by, which mend edges."""

    def __init__(self, widths: Sequence[int], steps: Sequence[float]) -> None:
        super().__init__()
        self.steps = (0.0, *steps, *(-step for step in steps))
        count = len(self.steps) + 2
        self.match = Matcher()
        self.from_cues = conv(count * CUES + 7, widths[0], kernel=1, gain=1.5)
        self.from_context = conv(widths[0], widths[0], kernel=1, gain=0.5)
        self.from_hidden = conv(48, widths[0], kernel=1, gain=0.5)
        self.network = UNet(widths)
        self.to_output = conv(widths[0], count + 2, gain=0)
        self.log_sharpness = nn.Parameter(torch.tensor(3.0))
        self.register_buffer("offsets", torch.tensor(self.steps)[:, None, None], persistent=False)
        self.register_buffer(
            "prior", torch.tensor([0.0] * len(self.steps) + [-3.0] * 2)[:, None, None], persistent=False
        )

    def forward(
        self, level: Level, rig: Rig, views: slice, estimates: Estimate, hidden: Tensor
    ) -> tuple[Estimate, Tensor]:
        estimates = estimates.detach()
        nearness, confidence = estimates[views].split(1, dim=1)
        step, farthest = level.stride * rig.pixel[views, None, None, None], rig.farthest[views, None, None, None]
        extremes = torch.cat([dilate(dilate(nearness)), -dilate(dilate(-nearness))], dim=1)
        hypotheses = torch.cat([nearness + step * self.get_buffer("offsets"), extremes], dim=1).maximum(farthest / 2)
        cues, cost = self.match(level, rig, views, hypotheses, estimates)
        shape = [torch.asinh((extremes - nearness) / step), relief(nearness, step / 8), relief(nearness, step / 2, 4)]
        cues = torch.cat([cues.flatten(1, 2), *shape, confidence, nearness, (step / nearness).log() / 2 + 1], dim=1)
        hidden = (
            self.from_cues(channels_last(cues)) + self.from_context(level.context[views]) + self.from_hidden(hidden)
        )
        hidden = self.network(hidden)
        logits, nudge, trust = self.to_output(hidden).float().contiguous().split([hypotheses.shape[1], 1, 1], dim=1)

        cost = box_blur(cost, 2)
        chances = (logits + self.get_buffer("prior") - self.log_sharpness.exp() * cost).softmax(1)
        nearness = (chances * hypotheses).sum(1, keepdim=True) + 0.25 * step * nudge
        confidence = (trust + 6 * (0.4 - (chances * cost).sum(1, keepdim=True).detach())).sigmoid()
        return torch.cat([nearness.maximum(farthest / 2), confidence], dim=1), hidden


class DepthNetwork(nn.Module):
    """Untrained, this is a photometric plane sweep: every learned correction starts at zero."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder()
        self.sweep = Sweep()
        self.search_quarter = Search((48, 64, 80, 80), steps=(0.5, 1.25, 2.5))
        self.enlarge_quarter = Enlarge(48)
        self.search_half = Search((32, 48, 64), steps=(0.75,))
        self.enlarge_half = Enlarge(32)

    def forward(
        self, images: Float[Tensor, "views 3 height width"], valid: Float[Tensor, "views 1 height width"], rig: Rig
    ) -> DepthOutput:
        """Sizes are multiples of `COARSEST_STRIDE`. Each stage reads every view's estimate from the one before."""
        maps = in_chunks(lambda views: self.encoder(images[views]), images)
        half, quarter, eighth = (Level.of(2 << n, maps[2 * n], maps[2 * n + 1], images, valid) for n in range(3))
        del maps
        unknown = torch.cat([torch.ones_like(eighth.valid), torch.zeros_like(eighth.valid)], dim=1)
        # A CPU has a fast 3D convolution only for batches of two or more.
        rough, first_logits, _ = in_chunks(lambda views: self.sweep(eighth, rig, views, unknown), images, least=2)
        rough, logits, summary = in_chunks(lambda views: self.sweep(eighth, rig, views, rough), images, least=2)
        coarse, hidden = self.sweep.hand_on(eighth.context, rig.pixel, rough, summary)
        first, hidden = in_chunks(lambda views: self.search_quarter(quarter, rig, views, coarse, hidden[views]), images)

        def search_quarter_again(views: slice) -> tuple[Estimate, Tensor]:
            estimate, state = self.search_quarter(quarter, rig, views, first, hidden[views])
            return self.enlarge_quarter(estimate, state), state

        def search_half(views: slice) -> tuple[Estimate]:
            estimate, state = self.search_half(half, rig, views, second, F.interpolate(hidden[views], scale_factor=2))
            return (self.enlarge_half(estimate, state),)

        second, hidden = in_chunks(search_quarter_again, images)
        return DepthOutput([coarse, first, second, *in_chunks(search_half, images)], [first_logits, logits])
