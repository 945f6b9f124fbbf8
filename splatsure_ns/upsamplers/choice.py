"""From the name that the user gave to an upsampler. Each one's libraries are imported only once it is chosen."""

from collections.abc import Sequence
from pathlib import Path

import torch

from splat_core.errors import UserError
from splatsure_ns.photos.flaws import CLEAN, Flaws
from splatsure_ns.upsamplers.config import DIFFUSERS_PREFIX, STABLESR_NAMES, UpsamplerConfig
from splatsure_ns.upsamplers.folder import UpscaledFolder
from splatsure_ns.upsamplers.interface import Photo, Upscaler, naming_alternatives
from splatsure_ns.upsamplers.tiles.upscaler import TiledUpscaler, Upsampler


def choose_upscaler(
    config: UpsamplerConfig, photos: Sequence[Photo], scale: int, device: torch.device | str, flaws: Flaws = CLEAN
) -> Upscaler:
    config.validate()
    config = config.resolved(device)
    if Path(config.name).is_absolute() and Path(config.name).is_dir():
        return UpscaledFolder(Path(config.name), photos, scale)
    return TiledUpscaler(_upsampler(config, scale, flaws), config, photos, scale, torch.device(device))


@naming_alternatives()
def _upsampler(config: UpsamplerConfig, scale: int, flaws: Flaws) -> Upsampler:
    if config.name == "builtin":
        from splatsure_ns.upsamplers.builtin import BuiltinUpsampler

        return BuiltinUpsampler(config, flaws)
    if config.name in STABLESR_NAMES:
        from splatsure_ns.upsamplers.stablesr.upsampler import StableSrUpsampler

        return StableSrUpsampler(config, scale)
    if config.name.startswith(DIFFUSERS_PREFIX):
        from splatsure_ns.upsamplers.diffusers_pipeline import DiffusersUpsampler

        return DiffusersUpsampler(config)
    if Path(config.name).is_file():
        from splatsure_ns.upsamplers.spandrel_checkpoint import SpandrelUpsampler

        return SpandrelUpsampler(config)
    raise UserError(f"'{config.name}' is not an upsampler's name, a file or a folder.")
