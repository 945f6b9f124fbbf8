"""The SR targets of a run: made once between the stages, kept on disk, and cached in memory within a budget."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import nerfstudio.configs.base_config  # noqa: F401 (the host's `writer` cannot be imported before it)
import numpy as np
import torch
from nerfstudio.utils import writer
from PIL import Image

from splat_core.cache import Prefetcher, load_all
from splat_core.capture.pixels import Pixels
from splat_core.files.spill import Spill
from splat_core.images.files import write_png
from splatsure_ns.photos.flaws import Flaws
from splatsure_ns.selective.loss import SrTarget
from splatsure_ns.selective.targets import sr_target, trust
from splatsure_ns.selective.weight_map import Map, normalized, weight_map
from splatsure_ns.upsamplers import SrImage, Upscaler

if TYPE_CHECKING:
    from splatsure_ns.datamanager import SplatsureDataManager
    from splatsure_ns.model import SplatsureModel

WEIGHT_MAPS = "weight_maps"
"""Their folder within a run's."""
_LOGGED_MAPS = 8
_RESTORERS_FLOOR = 0.7  # What the built-in upsampler earns on clean photos, where that can be measured.
_SPILL_PREFIX = "spilled-targets-"


class _Sources(NamedTuple):
    """What a target is made of, beside its photo."""

    image: SrImage
    weights: Map


class SrSupervision:
    def __init__(
        self, model: SplatsureModel, data: SplatsureDataManager, upscaler: Upscaler, flaws: Flaws | None, folder: Path
    ) -> None:
        """Writes the weight maps into `folder`, for the user to look at and for us to read back, then upsamples.

        With no `flaws`, the upscaled images are not held to the photos.
        """
        self._model, self._data, self._flaws, self._folder = model, data, flaws, folder
        self._write_weight_maps(floor := self._weight_floor(upscaler))
        if model.recipe.sr_weighting == "selective":
            model.weight_floor = model.weight_floor.new_tensor([floor])
        self._spill = Spill(folder.parent, _SPILL_PREFIX)
        self._images = upscaler.upscale(self._read_weights)
        self._reads = Prefetcher(self._reader)
        self._make_targets()

    def target(self, index: int) -> SrTarget:
        """Also starts to read those of the next steps that are not in memory."""
        cache = self._data.images
        self._reads.expect(each for each in self._data.upcoming if ("sr", each) not in cache)
        return cache.get(("sr", index), lambda: self._load_target(index), may_stay=False)

    def _make_targets(self) -> None:
        """Those past the memory budget are spilled raw, which reads far faster than making them again."""
        cache, indices = self._data.images, range(len(self._images))
        for index in indices:  # Those of a larger scale.
            cache.forget(("sr", index))
        for index, sources in enumerate(load_all(self._read_sources, indices, "Making SR targets")):
            target = cache.get(("sr", index), functools.partial(self._made_of, sources, index), may_stay=False)
            if ("sr", index) not in cache:
                self._spill.offer(index, [*vars(target.pixels).values(), target.weights])

    def _reader(self, index: int) -> Callable[[], Any]:
        if index in self._spill:
            return self._spill.reader(index, pinned=torch.device(self._data.device).type == "cuda")
        return functools.partial(self._read_sources, index)

    def _load_target(self, index: int) -> SrTarget:
        read = self._reads.get(index)
        if index not in self._spill:
            return self._made_of(read, index)
        parts: list[Any] = [None if part is None else part.to(self._data.device, non_blocking=True) for part in read]
        return SrTarget(Pixels(*parts[:-1]), parts[-1])

    def _read_sources(self, index: int) -> _Sources:
        return _Sources(self._images[index], self._read_weights(index))

    def _made_of(self, sources: _Sources, index: int) -> SrTarget:
        recipe = self._model.recipe
        flaws = self._flaws if recipe.checks_upsampler else None
        return sr_target(sources.image, self._data.train_pixels(index), sources.weights, flaws, recipe.weight_filter)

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
