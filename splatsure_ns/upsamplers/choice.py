"""From the name that the user gave to an upsampler. Each one's libraries are imported only once it is chosen."""

import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from splatsure_ns.photos.flaws import CLEAN, Flaws
from splatsure_ns.upsamplers.config import AUTO, TURBO, UpsamplerConfig
from splatsure_ns.upsamplers.folder import UpscaledFolder
from splatsure_ns.upsamplers.interface import Photo, Upscaler, naming_alternatives
from splatsure_ns.upsamplers.tiles.upscaler import TiledUpscaler


def choose_upscaler(
    config: UpsamplerConfig, photos: Sequence[Photo], scale: int, device: torch.device | str, flaws: Flaws = CLEAN
) -> Upscaler:
    config.validate()
    config = config.resolved(device)
    config = replace(config, name=TURBO) if config.name == AUTO else config
    with naming_alternatives():
        if (network := config.kind().network) is None:
            return UpscaledFolder(Path(config.name), photos, scale)
        upsampler = pkgutil.resolve_name(f"{__package__}.{network}")(config, scale, flaws)
    return TiledUpscaler(upsampler, config, photos, scale, torch.device(device))
