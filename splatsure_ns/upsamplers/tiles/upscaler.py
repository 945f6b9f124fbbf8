"""A photo's way through a network: select its parts, paint those that the cache lacks, and store them."""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

import torch

from splat_core.cache import LazySequence
from splat_core.device.memory import release_memory, until_it_fits
from splat_core.errors import UserError, first_line
from splat_core.files.digests import digest
from splat_core.images.resampling import resize_bytes, size_of
from splat_core.progress import progress
from splatsure_ns.upsamplers.config import OPTION, UpsamplerConfig
from splatsure_ns.upsamplers.interface import (
    ByteImage,
    Images,
    Network,
    Photo,
    SrImage,
    WeightMaps,
    naming_alternatives,
)
from splatsure_ns.upsamplers.tiles.batching import Batcher, untuned_convolutions
from splatsure_ns.upsamplers.tiles.cache import VERSION, Entry, trim
from splatsure_ns.upsamplers.tiles.painting import Crop, enlarge, paint
from splatsure_ns.upsamplers.tiles.selection import EVERYTHING, Box, Cells, Grid, covered_weight, select_boxes
from splatsure_ns.upsamplers.tiles.tiling import Tiling

Result = TypeVar("Result")


class Upsampler(Protocol):
    """One kind of network. It is built from the config, the scale and the flaws, and reads no weights until used."""

    tiling: Tiling

    def check(self) -> None:
        """Fetch and verify all that `load` needs."""

    def recipe(self) -> tuple[object, ...]:
        """Plain values that decide the output, beside the photo, the scale and the tiling."""

    def load(self, device: torch.device) -> Network: ...


@dataclass(frozen=True)
class _Job:
    """The parts that are wanted of one photo."""

    index: int
    entry: Entry
    boxes: Sequence[Box]


class TiledUpscaler:
    def __init__(
        self, upsampler: Upsampler, config: UpsamplerConfig, photos: Sequence[Photo], scale: int, device: torch.device
    ) -> None:
        self._upsampler, self._config, self._photos = upsampler, config, photos
        self._scale, self._device = scale, device
        self._network: Network | None = None
        self._batcher = Batcher(device)

    def check(self) -> None:
        with self._guarded():
            self._upsampler.check()
            self._config.cache_folder().mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._config.cache_folder()).close()

    @property
    def tiling(self) -> Tiling:
        return self._upsampler.tiling

    def count_tiles(self) -> tuple[int, int]:
        """If nothing is skipped: how many there are, and their output pixels."""
        grids = (Grid(*photo.pixels.shape[:2]) for photo in self._photos)
        tiles = [tile for grid in grids for tile in grid.tiles(EVERYTHING, self.tiling)]
        return len(tiles), self._scale**2 * sum(tile.network_pixels for tile in tiles)

    def rehearse(self, times: int) -> float:
        """Loads the network and upscales one tile, past the cache. Gives the seconds of the last time."""

        def one_tile() -> float:
            index = len(self._photos) // 2
            entry = self._entry(self._photos[index], self._folder())
            crop = self._missing_crops(_Job(index, entry, EVERYTHING), entry.grid.cells([]))[0]
            for _ in range(times):
                began = time.perf_counter()
                self._enlarge([crop])
            return time.perf_counter() - began

        return self._with_network(one_tile)

    def whole(self, index: int) -> ByteImage:
        def paint_one() -> Entry:
            entry = self._entry(self._photos[index], self._folder())
            self._paint_missing(_Job(index, entry, EVERYTHING), [], {})
            return entry

        entry = self._with_network(paint_one)
        return entry.read(entry.grid.cells(EVERYTHING))

    def upscale(self, weights: WeightMaps | None = None) -> Sequence[SrImage]:
        photos, scale = self._photos, self._scale

        def paint_all() -> tuple[list[Entry], list[Sequence[Box]]]:
            folder = self._folder()
            entries = [self._entry(photo, folder) for photo in photos]
            selection = self._select([entry.grid for entry in entries], weights)
            jobs = [_Job(index, entries[index], selection[index]) for index in range(len(photos))]
            ready: dict[Crop, Images] = {}
            for job in progress(jobs, "Upscaling", len(jobs)):
                self._paint_missing(job, jobs[job.index + 1 :], ready)
            trim(self._config.cache_folder(), self._config.cache_gigabytes * 1e9)
            if self._network is None:
                print(f"All upscaled images were already in {self._config.cache_folder()}.")
            return entries, selection

        entries, selection = self._with_network(paint_all)
        skipped = {index: photos[index].pixels.cpu() for index, boxes in enumerate(selection) if not boxes}

        def read(index: int) -> SrImage:
            entry, cells = entries[index], entries[index].grid.cells(selection[index])
            pixels = _bicubic(skipped[index], scale) if index in skipped else entry.read(cells)
            return SrImage(pixels, entry.grid.pixel_mask(cells, scale))

        return LazySequence(len(photos), read)

    def _folder(self) -> Path:
        upsampler = self._upsampler
        return self._config.cache_folder() / digest(VERSION, self._scale, upsampler.tiling, *upsampler.recipe())

    def _entry(self, photo: Photo, folder: Path) -> Entry:
        return Entry(folder / f"{digest(photo.pixels)}.png", Grid(*photo.pixels.shape[:2]))

    def _select(self, grids: list[Grid], weight_maps: WeightMaps | None) -> list[Sequence[Box]]:
        everything, tiling = [EVERYTHING] * len(grids), self._upsampler.tiling
        if weight_maps is None or self._config.selective is False:
            return everything
        weights = []
        for index, grid in enumerate(grids):
            weight, mask = weight_maps(index), self._photos[index].mask
            weights.append(grid.sums(weight if mask is None else weight * mask.to(weight.device)))
        selection = select_boxes(grids, weights, tiling, self._config.kept_weight)

        def cost(parts: list[Sequence[Box]]) -> int:
            tiles = (tile for grid, boxes in zip(grids, parts, strict=True) for tile in grid.tiles(boxes, tiling))
            return sum(tile.network_pixels for tile in tiles)

        total = covered_weight(weights, everything)
        print(
            f"Selective upsampling saves {1 - cost(selection) / cost(everything):.0%} of the network's pixels, context "
            f"included, and keeps {covered_weight(weights, selection) / total if total else 1:.1%} of the SR weight."
        )
        return selection

    def _paint_missing(self, job: _Job, later: Sequence[_Job], ready: dict[Crop, Images]) -> None:
        """A batch is filled up from the `later` photos, whose results wait in `ready`.

        Their locks are not taken: two runs that each held several could wait for each other for good.
        """
        entry = job.entry
        with entry.lock():
            held = entry.held()
            if not (crops := self._missing_crops(job, held)):
                return
            canvas = entry.read(held) if held.any() else _bicubic(self._photos[job.index].pixels, self._scale)
            for place, crop in enumerate(crops):
                if crop not in ready:
                    ready.clear()  # What is left was for photos that another run has done since.
                    ahead = (each for other in later for each in self._missing_crops(other, other.entry.held()))
                    ready |= self._batcher.run(self._enlarge, itertools.chain(crops[place:], ahead))
                paint(canvas, crop.tile, ready.pop(crop), self._upsampler.tiling.context, self._scale)
            entry.write(canvas, held | entry.grid.cells(job.boxes))

    def _missing_crops(self, job: _Job, held: Cells) -> list[Crop]:
        if not (tiles := job.entry.grid.tiles(job.boxes, self._upsampler.tiling, held)):
            return []
        pixels = self._photos[job.index].pixels
        return [Crop(job.entry.path.stem, tile, pixels[tile.window()]) for tile in tiles]

    def _enlarge(self, crops: list[Crop]) -> list[Images]:
        self._network = self._network or self._upsampler.load(self._device)
        return enlarge(crops, self._network, self._scale, self._config.seed, self._device)

    def _with_network(self, work: Callable[[], Result]) -> Result:
        """It is loaded when first needed, and freed afterwards."""
        try:
            with self._guarded():
                return until_it_fits(work, self._shrink_tiles)
        finally:
            self._network = None
            release_memory()

    def _shrink_tiles(self) -> None:
        if (smaller := self.tiling.smaller()) is None:
            raise UserError("The upsampler ran out of GPU memory, even on its smallest tile.")
        self._upsampler.tiling = smaller
        print(f"The upsampler ran out of GPU memory. It goes on with tiles of {smaller.largest} px.")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        # Building a network draws random numbers; training must go on alike whether or not the cache spared us that.
        with naming_alternatives(), torch.random.fork_rng(devices=[]), untuned_convolutions():
            try:
                yield
            except RuntimeError as error:
                raise UserError(f"The upsampler failed ({first_line(error)}).") from error
            except OSError as error:
                raise UserError(
                    f"Cannot write upscaled images to {self._config.cache_folder()} ({error}). Make room, or set "
                    f"{OPTION}.cache-dir."
                ) from error


def _bicubic(pixels: ByteImage, scale: int) -> ByteImage:
    return resize_bytes(pixels, size_of(pixels, scale))
