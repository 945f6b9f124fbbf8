"""The SR targets of a run: made once between the stages, kept on disk, and cached in memory within a budget."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from nerfstudio.utils import writer
from PIL import Image
from torch import Tensor

from splat_core.files import atomic_write
from splatsure_ns.datamanager import SplatsureDataManager
from splatsure_ns.loss import SrTarget
from splatsure_ns.recipes import Recipe
from splatsure_ns.targets import sr_target
from splatsure_ns.upsamplers import UpsamplerConfig, upsample_photos
from splatsure_ns.weight_map import WeightNormalization, normalized

Map = Float[Tensor, "height width"]
_LOGGED_MAPS = 8


class SrSupervision:
    def __init__(
        self, data: SplatsureDataManager, recipe: Recipe, folder: Path, normalization: WeightNormalization
    ) -> None:
        self._data, self._recipe, self._folder, self._normalization = data, recipe, folder, normalization

    def _map_path(self, index: int) -> Path:
        return self._folder / f"{index:05d}_{self._data.capture.train[index].path.stem}.png"

    def write_weight_maps(self, weight_map: Callable[[int], Map], step: int) -> None:
        """As pictures in the run's folder, for the user to look at and for us to read back."""
        count, mean = len(self._data.capture.train), 0.0
        for index in range(count):
            weights, mask = weight_map(index), self._data.train_pixels(index).mask
            weights = (weights if mask is None else weights * mask).cpu()
            with atomic_write(self._map_path(index)) as file:
                Image.fromarray(weights.mul(255).round().byte().numpy()).save(file, "PNG")
            mean += weights.mean().item() / count
            if index % -(-count // _LOGGED_MAPS) == 0:
                writer.put_image(f"SR weight/{self._map_path(index).stem}", weights[..., None].expand(-1, -1, 3), step)
        print(f"Mean SR weight {mean:.3f}; the maps are in {self._folder}")

    def _weights(self, index: int) -> Map:
        weights = torch.from_numpy(np.array(Image.open(self._map_path(index)))) / 255
        return normalized(weights, "mean") if self._normalization == "mean" else weights

    def upsample(self, config: UpsamplerConfig) -> None:
        self._images = upsample_photos(
            config, self._data.photos, self._data.output_scale, self._weights, self._data.device
        )

    def target(self, index: int) -> SrTarget:
        return self._data.cache.get(
            ("sr", index),
            lambda: sr_target(self._images[index], self._data.train_pixels(index), self._weights(index), self._recipe),
        )
