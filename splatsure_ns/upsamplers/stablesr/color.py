"""Diffusion drifts in colour; these take the colours back from the enlarged photo."""

import torch.nn.functional as F

from splatsure_ns.upsamplers.config import ColorFix
from splatsure_ns.upsamplers.interface import Images


def fix_colors(image: Images, reference: Images, method: ColorFix) -> Images:
    if method == "wavelet":
        return image + _low_frequencies(reference - image)
    if method == "adain":
        (mean, deviation), (wanted_mean, wanted_deviation) = _moments(image), _moments(reference)
        return (image - mean) / deviation * wanted_deviation + wanted_mean
    return image


def _low_frequencies(image: Images) -> Images:
    """Five levels of the à trous transform with the kernel [1, 2, 1] / 4."""
    for step in (1, 2, 4, 8, 16):
        image = F.pad(image, (step,) * 4, mode="replicate")
        for axis in (2, 3):
            length = image.shape[axis] - 2 * step
            before, here, after = (image.narrow(axis, start, length) for start in (0, step, 2 * step))
            image = (before + 2 * here + after) / 4
    return image


def _moments(image: Images) -> tuple[Images, Images]:
    return image.mean((2, 3), keepdim=True), (image.var((2, 3), keepdim=True) + 1e-5).sqrt()
