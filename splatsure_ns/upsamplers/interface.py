"""What goes into an upsampler and what comes out, and the checks that all kinds share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor

from splat_core.errors import UserError
from splat_core.images.resampling import to_bytes
from splatsure_ns.upsamplers.config import DIFFUSERS_PREFIX, OPTION, STABLESR_NAMES, UpsamplerConfig

Images: TypeAlias = Float[Tensor, "batch 3 height width"]
ByteImage: TypeAlias = UInt8[Tensor, "height width 3"]

Network: TypeAlias = Callable[[Sequence[Images], Sequence[torch.Generator]], list[Images]]
"""Enlarges single RGB images in [0, 1], of any sizes, by a factor of its own. Each draws any noise from its own (CPU)
generator, so that no result depends on the others."""
WeightMaps: TypeAlias = Callable[[int], Float[Tensor, "height width"]]
"""A photo's SR weight at its own size, by its index."""


@dataclass(frozen=True)
class Photo:
    path: Path
    pixels: ByteImage
    """Undistorted and over black, on any device. Masked areas are filled from their surroundings."""
    mask: Bool[Tensor, "height width"] | None
    """False where the photo must be ignored."""
    read_aligned: Callable[[Path, int], ByteImage]
    """Reads another file that shows this photo at any size, onto the grid of `pixels` made so many times finer."""


@dataclass(frozen=True)
class SrImage:
    """On the CPU."""

    pixels: ByteImage
    valid: Bool[Tensor, "height width"]
    """False where upsampling was skipped. The pixels there fade into a bicubic enlargement."""


class Upscaler(Protocol):
    """The source of one run's enlarged photos: a folder, or a network that works tile by tile."""

    def check(self) -> None:
        """Download and verify all that will be needed, so that no fault waits until after LR training."""

    def whole(self, index: int) -> ByteImage:
        """One photo, with nothing skipped."""

    def upscale(self, weights: WeightMaps | None = None) -> Sequence[SrImage]:
        """Every photo where it has weight, or all over. Each access reads from disk, and makes no CUDA call."""


@contextmanager
def naming_alternatives() -> Iterator[None]:
    """A named upsampler is never swapped for another, so its failure tells how to choose one. Also a decorator."""
    try:
        yield
    except UserError as error:
        raise UserError(
            f"{error}\nTo use another upsampler, set {OPTION}.name to builtin (no download), "
            f"{', '.join(STABLESR_NAMES)}, a checkpoint file that spandrel loads (SwinIR, Real-ESRGAN, ...), "
            f"a folder of images already upscaled, or {DIFFUSERS_PREFIX}REPO_OR_FOLDER."
        ) from error


def stacking(run: Callable[[Images, list[torch.Generator]], Images]) -> Network:
    """Gives `run` the images of each size as one batch."""

    def network(images: Sequence[Images], generators: Sequence[torch.Generator]) -> list[Images]:
        results: dict[int, Images] = {}
        for shape in dict.fromkeys(image.shape for image in images):
            places = [place for place, image in enumerate(images) if image.shape == shape]
            batch = run(torch.cat([images[place] for place in places]), [generators[place] for place in places])
            results.update(zip(places, batch.split(1), strict=True))
        return [results[place] for place in range(len(images))]

    return network


def diffusion_dtype(config: UpsamplerConfig, device: torch.device) -> torch.dtype:
    return torch.float16 if config.half_precision and device.type == "cuda" else torch.float32


def to_images(pixels: ByteImage) -> Images:
    return pixels.permute(2, 0, 1)[None].contiguous() / 255


def to_pixels(image: Images) -> ByteImage:
    return to_bytes(image[0]).permute(1, 2, 0)


def require_picture(result: Images, source: Images) -> None:
    """Overflow gives NaN or black, which must reach neither the cache nor the loss."""
    if not result.isfinite().all():
        fault = "non-finite values"
    elif result.max() < 1 / 255 and source.mean() > 0.05:
        fault = "a black image"
    else:
        return
    raise UserError(
        f"The upsampler returned {fault}. Check its weights; for a diffusion model on CUDA, try "
        f"{OPTION}.half-precision False."
    )
