"""The built-in upsampler: a small network whose weights come with the package."""

from pathlib import Path

import safetensors.torch
import torch

from splat_core.files.digests import file_digest
from splatsure_ns.photos.flaws import Flaws
from splatsure_ns.upsamplers.config import UpsamplerConfig
from splatsure_ns.upsamplers.interface import Network, stacking
from splatsure_ns.upsamplers.restorer import Restorer, hints_of
from splatsure_ns.upsamplers.tiles.tiling import Tiling

_WEIGHTS = Path(__file__).with_name("restorer.safetensors")


class BuiltinUpsampler:
    def __init__(self, config: UpsamplerConfig, scale: int, flaws: Flaws) -> None:
        self.hints = hints_of(flaws)
        self.tiling = Tiling.configured(config, largest=512, context=8)

    def check(self) -> None:
        """There is nothing to fetch."""

    def recipe(self) -> tuple[object, ...]:
        return "builtin", file_digest(_WEIGHTS), self.hints.tolist()

    def load(self, device: torch.device) -> Network:
        restorer, hints = Restorer().to(device), self.hints[None].to(device)
        restorer.load_state_dict(safetensors.torch.load_file(_WEIGHTS))
        return stacking(lambda images, generators: restorer(images, hints))
