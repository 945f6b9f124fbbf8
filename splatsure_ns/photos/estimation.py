"""Reading a capture's flaws off its photos."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import torch
from jaxtyping import Bool, Float
from PIL import Image, JpegImagePlugin
from torch import Tensor
from torch.nn import functional

from splat_core.capture.pixels import Pixels
from splat_core.images.resampling import resize_planes, size_of
from splatsure_ns.photos.flaws import Flaws, Jpeg, luma

_WINDOW = 5  # Pixel steps across an edge.
_LEAST_RISE = 0.16
_SHARPEST_SHARE = 0.1  # These edges are taken for steps in the scene; the rest may be soft in themselves.
_FEWEST_EDGES = 100
_SHARP_WIDTH = 0.47  # The σ that this measure gives for sharp photos, shrunk bicubically.
_LEAST_BLUR = 0.2  # Sharp captures differ from each other by this much.
_WIDEST = 0.9  # Any wider edge outgrows the window, and is measured at half size.
_FLATTEST_SHARE = 0.05

Maps = Float[Tensor, "channels height width"]
Valid = Bool[Tensor, "height width"]


def estimate_flaws(photos: Sequence[tuple[Path, Pixels]]) -> Flaws:
    """Rounded, so that the upsampler's cache is found again on another machine."""
    planes = [(pixels.rgb.cpu().permute(2, 0, 1) / 255, pixels.solid().cpu()) for _, pixels in photos]
    blur = _blur([(luma(rgb), valid) for rgb, valid in planes])
    noise = median(_noise(rgb, valid) for rgb, valid in planes)
    path, pixels = photos[len(photos) // 2]
    jpeg = _jpeg_of(path, size_of(pixels.rgb))
    return Flaws(round(blur, 2) if blur > _LEAST_BLUR else 0.0, round(noise, 4), jpeg)


def _blur(images: Sequence[tuple[Maps, Valid]]) -> float:
    """0 if too few edges show."""
    steepness = [_steepness(maps, valid) for maps, valid in images]
    sharpest = [edges.quantile(1 - _SHARPEST_SHARE).item() for edges in steepness if len(edges) >= _FEWEST_EDGES]
    if not sharpest:
        return 0.0
    widths = torch.linspace(_SHARP_WIDTH, 3, 500)
    steepness_of_steps = (0.5 / widths / 2**0.5).erf() / (_WINDOW / 2 / widths / 2**0.5).erf()
    width = widths[(steepness_of_steps - median(sharpest)).abs().argmin()].item()
    blur = math.sqrt(max(0.0, width**2 - _SHARP_WIDTH**2))
    return blur if width < _WIDEST else max(blur, 2 * _blur([_halved(*image) for image in images]))


def _halved(maps: Maps, valid: Valid) -> tuple[Maps, Valid]:
    size = -(-valid.shape[1] // 2), -(-valid.shape[0] // 2)
    return resize_planes(maps[None], size)[0], resize_planes(valid[None, None].float(), size, "area")[0, 0] == 1


def _steepness(maps: Maps, valid: Valid) -> Float[Tensor, " edges"]:
    """For each clear edge along a row or a column, the share of its rise that falls between two pixels."""
    found = [maps.new_empty(0)]
    for lines, usable in ((maps, valid), (maps.mT, valid.T)):
        if lines.shape[2] <= _WINDOW:
            continue
        steps = lines.diff(dim=2).unfold(2, _WINDOW, 1)
        rise, sizes = steps.sum(3).abs(), steps.abs()
        middle = sizes[..., _WINDOW // 2]
        is_one_way = rise > 0.7 * sizes.sum(3)
        is_edge = (
            (rise > _LEAST_RISE) & is_one_way & (middle == sizes.amax(3)) & usable.unfold(1, _WINDOW + 1, 1).all(2)
        )
        found.append(middle[is_edge] / rise[is_edge])
    return torch.cat(found)


def _noise(rgb: Float[Tensor, "3 height width"], valid: Valid) -> float:
    """What a second difference along both axes leaves in the flattest patches. Clipped ones show none."""
    if min(valid.shape) < 10:
        return 0.0
    power = functional.avg_pool2d((rgb.diff(2, dim=1).diff(2, dim=2) / 6).square(), 8).mean(0)
    usable = (valid & (rgb.amax(0) < 1) & (rgb.amin(0) > 0))[None, 1:-1, 1:-1]
    power = power[functional.avg_pool2d(usable.float(), 8)[0] == 1]
    return power.quantile(_FLATTEST_SHARE).sqrt().item() if len(power) else 0.0


def _jpeg_of(path: Path, size: tuple[int, int]) -> Jpeg | None:
    """None too if the file was shrunk for training, which averages its artefacts away."""
    if path.suffix.lower() not in (".jpg", ".jpeg"):
        return None
    with Image.open(path) as image:
        if not isinstance(image, JpegImagePlugin.JpegImageFile) or max(image.size) > 1.5 * max(size):
            return None
        return Jpeg.of(image)
