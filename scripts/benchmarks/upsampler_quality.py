"""An upsampler's PSNR against the originals of a capture's photos, beside bicubic's."""

import tempfile
import time
from pathlib import Path

import torch
import tyro
from selective_upsampling import read
from torch import Tensor

from splat_core.images.resampling import resize_bytes, size_of
from splat_core.photometric.metrics import psnr
from splatsure_ns.upsamplers import UpsamplerConfig, choose_upscaler
from splatsure_ns.upsamplers.interface import Photo


def main(captures: list[Path], upsampler: str = "builtin", scale: int = 4) -> None:
    """Upscale each capture's training photos (all but every eighth). The upsampler never sees the originals.

    Args:
        captures: Folders that hold images/ and, with the same file names, images_SCALE/.
        upsampler: A value of --pipeline.upsampler.name, other than a folder of images.
        scale: The enlargement.
    """
    for capture in captures:
        paths = sorted((capture / f"images_{scale}").iterdir())
        photos = [Photo(path, read(path), None, read) for index, path in enumerate(paths) if index % 8]
        originals = [read(capture / "images" / photo.path.name) for photo in photos]
        with tempfile.TemporaryDirectory() as cache:
            config, start = UpsamplerConfig(upsampler, cache_dir=Path(cache)), time.process_time()
            images = choose_upscaler(config, photos, scale, "cuda" if torch.cuda.is_available() else "cpu").upscale()
            seconds = time.process_time() - start
            ours = mean_psnr([image.pixels for image in images], originals)
        plain = mean_psnr([resize_bytes(photo.pixels, size_of(photo.pixels, scale)) for photo in photos], originals)
        print(
            f"{capture.name}: bicubic {plain:.2f} dB, {upsampler} {ours - plain:+.2f} dB, {seconds:.0f} s of CPU time"
        )


def mean_psnr(images: list[Tensor], originals: list[Tensor]) -> float:
    return sum(float(psnr(a / 255, b / 255)) for a, b in zip(images, originals, strict=True)) / len(images)


if __name__ == "__main__":
    tyro.cli(main)
