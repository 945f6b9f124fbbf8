"""The SR targets of a run: made once between the stages, kept on disk, and cached in memory within a budget."""

from __future__ import annotations

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import nerfstudio.configs.base_config  # noqa: F401 (the host's `writer` cannot be imported before it)
import numpy as np
import torch
from nerfstudio.utils import writer
from PIL import Image

from splat_core.capture.pixels import Pixels
from splat_core.files.atomic import atomic_write
from splat_core.files.torch_files import read_torch_file
from splat_core.images.files import write_png
from splatsure_ns.photos.flaws import Flaws
from splatsure_ns.selective.loss import SrTarget
from splatsure_ns.selective.targets import sr_target, trust
from splatsure_ns.selective.weight_map import Map, normalized, weight_map
from splatsure_ns.upsamplers import Upscaler

if TYPE_CHECKING:
    from splatsure_ns.datamanager import SplatsureDataManager
    from splatsure_ns.model import SplatsureModel

_LOGGED_MAPS = 8
_RESTORERS_FLOOR = 0.7  # What the built-in upsampler earns on clean photos, where that can be measured.
_SPILL_PREFIX = "spilled-targets-"
_DISK_RESERVE = 10e9  # Bytes left for checkpoints.


def least_weight(folder: Path) -> float:
    """In a run's weight maps; 0 if they are gone."""
    return min((np.array(Image.open(path)).min().item() / 255 for path in folder.glob("[!.]*.png")), default=0.0)


class SrSupervision:
    def __init__(
        self, model: SplatsureModel, data: SplatsureDataManager, upscaler: Upscaler, flaws: Flaws | None, folder: Path
    ) -> None:
        """Writes the weight maps into `folder`, for the user to look at and for us to read back, then upsamples.

        `flaws` is None for an upsampler that has learned to undo them: holding it to the photos would hand them back.
        """
        self._model, self._data, self._flaws, self._folder = model, data, flaws, folder
        self._write_weight_maps(floor := self._weight_floor(upscaler))
        if model.recipe.sr_weighting == "selective":
            model.weight_floor = model.weight_floor.new_tensor([floor])
        for leftover in folder.parent.glob(f"{_SPILL_PREFIX}*"):
            shutil.rmtree(leftover)
        self._spill = TemporaryDirectory(prefix=_SPILL_PREFIX, dir=folder.parent, ignore_cleanup_errors=True)
        self._images = upscaler.upscale(self._read_weights)

    def target(self, index: int) -> SrTarget:
        return self._data.cache.get(("sr", index), lambda: self._load_target(index))

    def _load_target(self, index: int) -> SrTarget:
        """One that the memory budget has no room for is spilled raw, which reads far faster than making it again."""
        path = Path(self._spill.name) / f"{index}.pt"
        if path.exists():
            *pixels, weights = read_torch_file(path, "Resume the run to make it again.", mmap=True)
            return SrTarget(Pixels(*pixels).to(self._data.device), weights.to(self._data.device))
        photo, weights, recipe = self._data.train_pixels(index), self._read_weights(index), self._model.recipe
        flaws = self._flaws if recipe.checks_upsampler else None
        target = sr_target(self._images[index], photo, weights, flaws, recipe.weight_filter)
        if target.nbytes > self._data.cache.free_bytes and shutil.disk_usage(path.parent).free > _DISK_RESERVE:
            with atomic_write(path) as file:
                torch.save([*vars(target.pixels).values(), target.weights], file)
        return target

    def _weight_floor(self, upscaler: Upscaler) -> float:
        """The user's, or else the trust that the upsampler earns on one photo."""
        config, recipe, data = self._model.config, self._model.recipe, self._data
        if config.weight_floor is not None or not recipe.checks_upsampler or recipe.sr_weighting != "selective":
            return config.weight_floor or 0.0
        if self._flaws is None:
            return _RESTORERS_FLOOR
        probe = len(data.photos) // 2
        photo = data.photos[probe].pixels
        floor = round(trust(upscaler.whole(probe).to(photo.device) / 255, photo / 255, self._flaws), 1)
        print(f"By how well the upsampler keeps to a photo, the SR weight gets a floor of {floor:g}.")
        return floor

    def _map_path(self, index: int) -> Path:
        return self._folder / f"{index:05d}_{self._data.capture.train[index].path.stem}.png"

    def _weight_map(self, index: int, floor: float) -> Map:
        model = self._model
        view = self._data.train_views[index]  # Not the refined one, which a resumed run has moved further.
        if model.recipe.sr_weighting == "everywhere":
            return torch.full((view.height, view.width), model.config.uniform_weight)
        weights = weight_map(*model.scored.load(), view, index, model.lr_render_options()).cpu()
        if model.config.weight_normalization == "stretch":
            weights = normalized(weights, "stretch")
        return floor + (1 - floor) * weights

    def _write_weight_maps(self, floor: float) -> None:
        count, mean = len(self._data.capture.train), 0.0
        for index in range(count):
            weights, mask = self._weight_map(index, floor), self._data.train_pixels(index).mask
            weights = weights if mask is None else weights * mask.cpu()
            write_png(self._map_path(index), weights)
            mean += weights.mean().item() / count
            if index % -(-count // _LOGGED_MAPS) == 0:
                grey = weights[..., None].expand(-1, -1, 3)
                writer.put_image(f"SR weight/{self._map_path(index).stem}", grey, self._model.step)
        print(f"Mean SR weight {mean:.3f}; the maps are in {self._folder}")

    def _read_weights(self, index: int) -> Map:
        weights = torch.from_numpy(np.array(Image.open(self._map_path(index)))) / 255
        return normalized(weights, "mean") if self._model.config.weight_normalization == "mean" else weights
