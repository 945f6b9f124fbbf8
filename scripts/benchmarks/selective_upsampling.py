"""What selective upsampling saves, and what it changes, with real weight maps."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import tyro
from PIL import Image
from torch import Tensor, nn

from splatsure_ns.upsamplers import SrImage, UpsamplerConfig, choose_upscaler
from splatsure_ns.upsamplers.interface import Photo


def main(
    images: Path,
    weights: Path,
    checkpoint: Path,
    scale: int = 4,
    ordinary_tile_sizes: tuple[int, ...] = (64, 128),
    context: int | None = None,
) -> None:
    """Compare selective upsampling and ordinary tiling with upscaling each photo whole.

    Args:
        images: A capture's image folder.
        weights: The weight_maps folder of a run on those images.
        checkpoint: An upsampler that spandrel loads.
        scale: The enlargement.
        ordinary_tile_sizes: The longest side that the network sees in each ordinary tiling.
        context: Pixels seen around each tile, in all tilings. Unset, the default.
    """
    names = {path.stem: path.name for path in images.iterdir()}
    maps = {names[path.stem.split("_", 1)[1]]: read(path)[..., 0] / 255 for path in sorted(weights.glob("*.png"))}
    photos = [Photo(images / name, read(images / name), None, read) for name in maps]

    def run(config: UpsamplerConfig) -> tuple[list[SrImage], int]:
        seen = []

        def count(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            if isinstance(module, nn.Conv2d) and module.in_channels == 3:  # The first layer, after any padding.
                seen.append(inputs[0][:, 0].numel())

        with tempfile.TemporaryDirectory() as cache, nn.modules.module.register_module_forward_pre_hook(count):
            config = replace(config, cache_dir=Path(cache))
            device = "cuda" if torch.cuda.is_available() else "cpu"
            results = list(
                choose_upscaler(config, photos, scale, device).upscale(lambda index: maps[photos[index].path.name])
            )
        return results, sum(seen)

    default = UpsamplerConfig(str(checkpoint), tile_context=context)
    runs = {"selective": run(default)}
    for size in ordinary_tile_sizes:
        runs[f"tiles of {size}"] = run(replace(default, selective=False, tile_size=size))
    longest = max(max(photo.pixels.shape) for photo in photos)
    whole, whole_pixels = run(replace(default, selective=False, tile_size=longest))

    kept = [image.valid for image in runs["selective"][0]]
    kept_weight = sum(weight[mask[::scale, ::scale]].sum() for weight, mask in zip(maps.values(), kept, strict=True))
    print(f"Weight kept: {kept_weight / sum(weight.sum() for weight in maps.values()):.1%}")
    print("Network pixels, and the difference on the kept pixels in 8-bit levels, against whole photos:")
    for name, (results, pixels) in runs.items():
        errors = torch.cat(
            [(ours.pixels.float() - best.pixels)[mask] for ours, best, mask in zip(results, whole, kept, strict=True)]
        )
        rms, largest = errors.square().mean().sqrt(), errors.abs().max()
        print(f"{name:>14}: {pixels / whole_pixels - 1:+.1%} pixels, RMS {rms:.2f}, largest {largest:.0f}")


def read(path: Path, scale: int = 1) -> Tensor:
    return torch.from_numpy(np.array(Image.open(path).convert("RGB")))


if __name__ == "__main__":
    tyro.cli(main)
