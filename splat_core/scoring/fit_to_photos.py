"""Quick measures of whether a scene stands where a capture's photos show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.capture.frame import Frame
from splat_core.drawing.shown import ShownScene
from splat_core.gaussians import Gaussians
from splat_core.images.resampling import resize
from splat_core.photometric.metrics import Image, psnr
from splat_core.render import RenderOptions, render
from splat_core.scoring.alignment import color_matched, raw_and_aligned
from splat_core.view import View

_PROBES, _DRAWN_SIDE, _COMPARED_SIDE = 4, 256, 32


@dataclass(frozen=True)
class Probe:
    view: View
    photo: Image
    kept: Float[Tensor, "height width 1"]
    """0 under the photo's mask."""


def probes_of(frames: Sequence[Frame], device: torch.device) -> list[Probe]:
    """A few of the photos, made small."""
    probes = []
    for frame in frames[:: -(-len(frames) // _PROBES)]:
        pixels, size = frame.read().to(device), _fitted(frame.view(), _DRAWN_SIDE)
        photo = pixels.rgb / 255
        kept = torch.ones_like(photo[..., :1]) if pixels.mask is None else pixels.mask[..., None].float()
        probes.append(Probe(frame.view().resized(*size).to(device), resize(photo, size), resize(kept, size, "nearest")))
    return probes


def _fitted(view: View, side: int) -> tuple[int, int]:
    shrink = max(view.width, view.height) / side
    return max(1, round(view.width / shrink)), max(1, round(view.height / shrink))


@torch.no_grad()
def likeness(gaussians: Gaussians, probes: Sequence[Probe]) -> float:
    """The mean correlation with the photos, where the scene shows anything: it may be a cropped object."""
    correlations = []
    for probe in probes:
        rendering, size = render(gaussians, probe.view), _fitted(probe.view, _COMPARED_SIDE)
        layers = rendering.color, rendering.alpha, probe.photo, probe.kept
        color, alpha, photo, kept = (resize(layer, size, "area") for layer in layers)
        images, weights = torch.stack([(color / alpha.clamp_min(1e-3)).clamp(0, 1), photo]), alpha * kept
        means = (images * weights).sum((1, 2), keepdim=True) / weights.sum().clamp_min(1e-6)
        ours, theirs = ((images - means) * weights.sqrt()).flatten(1)
        correlations.append(torch.cosine_similarity(ours, theirs, dim=0).item())
    return fmean(correlations)


def gain_from_moving(gaussians: Gaussians, probes: Sequence[Probe]) -> float:
    """In dB, from fitting each probe's pose. It is small if the scene stands in its place."""
    scene, gains = ShownScene(gaussians, RenderOptions(), probes[0].photo.new_zeros(3)), []
    for probe in probes:
        mask = probe.kept[..., 0] > 0
        raw, moved = raw_and_aligned(scene, probe.view, probe.photo, mask)
        still = color_matched(raw, probe.photo, probe.kept)
        gains.append((psnr(moved, probe.photo, mask) - psnr(still, probe.photo, mask)).item())
    return median(gains)
