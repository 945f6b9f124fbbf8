"""How sharp a scene is beside its photos, with no larger original to compare with."""

import bisect
import functools
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from splat_core.images.resampling import resize, size_of
from splat_core.photometric.metrics import Image, ssim

_SHARES = (0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


def held_width(renders: Sequence[Image], photos: Sequence[Image]) -> float:
    """The share of their width to which the photos can be shrunk, and enlarged again, for the renders' mean SSIM."""

    def likeness(images: Sequence[Image]) -> float:
        return fmean(ssim(image, photo).item() for image, photo in zip(images, photos, strict=True))

    @functools.cache
    def of_share(share: float) -> float:
        return likeness([_softened(photo, share) for photo in photos])

    reached = likeness(renders)
    above = bisect.bisect(_SHARES, reached, 1, len(_SHARES) - 1, key=of_share)
    around = _SHARES[above - 1 : above + 1]
    return float(np.interp(reached, [of_share(share) for share in around], around))


def _softened(photo: Image, share: float) -> Image:
    width, height = size_of(photo)
    return resize(resize(photo, (max(1, round(share * width)), max(1, round(share * height)))), (width, height)).clamp(
        0, 1
    )
