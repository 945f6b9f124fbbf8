"""The two calls that the pipeline makes: a check before LR training, and the upsampling after it."""

import gc
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import torch
from jaxtyping import Float
from torch import Tensor
from tqdm import tqdm

from splat_core.errors import UserError
from splat_core.files.digests import digest
from splatsure_ns.upsamplers.choice import choose_upsampler, naming_alternatives
from splatsure_ns.upsamplers.config import OPTION, UpsamplerConfig
from splatsure_ns.upsamplers.folder import check_folder, read_folder
from splatsure_ns.upsamplers.interface import Upsampler
from splatsure_ns.upsamplers.photo import Photo
from splatsure_ns.upsamplers.tiles.cache import VERSION, Entry, LazyImages, SrImage
from splatsure_ns.upsamplers.tiles.cells import Cells, Grid
from splatsure_ns.upsamplers.tiles.painting import Painter, bicubic
from splatsure_ns.upsamplers.tiles.selection import cover, select_cells
from splatsure_ns.upsamplers.tiles.tiling import Tiling

WeightMaps: TypeAlias = Callable[[int], Float[Tensor, "height width"] | None]


def check_upsampler(config: UpsamplerConfig, photos: Sequence[Photo], scale: int) -> None:
    """Download and verify what `upsample_photos` will need, so that no fault waits until after LR training."""
    config.validate()
    config = config.resolved("cuda" if torch.cuda.is_available() else "cpu")
    with naming_alternatives(), torch.random.fork_rng(devices=[]):
        if _is_folder(config):
            check_folder(Path(config.name), photos)
            return
        choose_upsampler(config, photos, scale).check()
    with _writing_cache(config), tempfile.TemporaryFile(dir=config.cache_folder()):
        pass


def upsample_photos(
    config: UpsamplerConfig, photos: Sequence[Photo], scale: int, weight_map: WeightMaps, device: torch.device | str
) -> Sequence[SrImage]:
    """Fill the cache, and return the enlarged photos, which are read from disk on each access.

    `weight_map(i)` is photo i's SR weight at the photo's own size, or None to upscale all of it.
    """
    config.validate()
    config = config.resolved(device)
    if _is_folder(config):
        return read_folder(Path(config.name), photos, scale)

    # Building a network draws random numbers; training must go on alike whether or not the cache spared us that.
    with naming_alternatives(), torch.random.fork_rng(devices=[]):
        upsampler = choose_upsampler(config, photos, scale)
        folder = config.cache_folder() / digest(VERSION, scale, upsampler.tiling, *upsampler.recipe())
        entries = [Entry(folder / f"{digest(photo.pixels)}.png", Grid(*photo.pixels.shape[:2])) for photo in photos]
        wanted = _select(config, photos, [entry.grid for entry in entries], weight_map, upsampler.tiling)
        _fill(config, upsampler, photos, entries, wanted, scale, torch.device(device))
    gc.collect()
    torch.cuda.empty_cache()

    def read(index: int) -> SrImage:
        entry, cells = entries[index], wanted[index]
        pixels = entry.read(cells) if cells.any() else bicubic(photos[index].pixels, scale)
        return SrImage(pixels, entry.grid.pixel_mask(cells, scale))

    return LazyImages(len(photos), read)


def _is_folder(config: UpsamplerConfig) -> bool:
    return Path(config.name).is_absolute() and Path(config.name).is_dir()


def _select(
    config: UpsamplerConfig, photos: Sequence[Photo], grids: list[Grid], weight_map: WeightMaps, tiling: Tiling
) -> list[Cells]:
    wanted = [grid.filled(True) for grid in grids]
    weights = {}
    for index, photo in enumerate(photos if config.selective else ()):
        if (weight := weight_map(index)) is not None:
            weights[index] = grids[index].sums(weight if photo.mask is None else weight * photo.mask.to(weight.device))
    if not weights:
        return wanted

    def network_pixels() -> int:
        return sum(tile.network_pixels for pair in zip(grids, wanted, strict=True) for tile in cover(*pair, tiling))

    everything = network_pixels()
    chosen = select_cells([grids[index] for index in weights], list(weights.values()), tiling, config.kept_weight)
    for index, cells in zip(weights, chosen, strict=True):
        wanted[index] = cells
    total = sum(weight.sum() for weight in weights.values())
    kept = sum(weight[wanted[index]].sum() for index, weight in weights.items()) / total if total else 1
    print(
        f"Selective upsampling saves {1 - network_pixels() / everything:.0%} of the network's pixels, "
        f"context included, and keeps {kept:.1%} of the SR weight."
    )
    return wanted


def _fill(
    config: UpsamplerConfig,
    upsampler: Upsampler,
    photos: Sequence[Photo],
    entries: list[Entry],
    wanted: list[Cells],
    scale: int,
    device: torch.device,
) -> None:
    pending = [index for index, entry in enumerate(entries) if (wanted[index] & ~entry.held()).any()]
    if not pending:
        print(f"All upscaled images are already in {config.cache_folder()}.")
        return
    try:
        with _writing_cache(config):
            painter = Painter(upsampler.load(device), device, scale, upsampler.tiling.context, config.seed)
            for index in tqdm(pending, desc="Upscaling", unit="photo"):
                entry, pixels = entries[index], photos[index].pixels
                with entry.lock():
                    held = entry.held()  # Another run may have added cells since we last looked.
                    if tiles := cover(entry.grid, wanted[index] & ~held, upsampler.tiling):
                        canvas = entry.read(held) if held.any() else bicubic(pixels, scale)
                        painter.paint(canvas, pixels, tiles)
                        entry.write(canvas, held | wanted[index])
    except torch.OutOfMemoryError as error:
        raise UserError(
            f"The upsampler ran out of GPU memory. Set {OPTION}.tile-size below {upsampler.tiling.largest}."
        ) from error


@contextmanager
def _writing_cache(config: UpsamplerConfig) -> Iterator[None]:
    try:
        config.cache_folder().mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write upscaled images to {config.cache_folder()} ({error}). Make room, or set {OPTION}.cache-dir."
        ) from error
