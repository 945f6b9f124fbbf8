"""Finding out, before any training, whether a diffusion model works on this machine."""

import math
from collections.abc import Callable
from dataclasses import replace

from splat_core.errors import UserError
from splatsure_ns.upsamplers.config import UpsamplerConfig
from splatsure_ns.upsamplers.interface import Upscaler
from splatsure_ns.upsamplers.tiles.upscaler import TiledUpscaler

_MOST_MINUTES = 5  # For one that the user did not name: about what training takes on a GPU.
_BEST_SECONDS_A_MEGAPIXEL = 0.5  # Turbo's on an H100. What is too slow even so is not downloaded.


def rehearsed(
    config: UpsamplerConfig, build: Callable[[UpsamplerConfig], Upscaler], scale: int, room: float, is_named: bool
) -> UpsamplerConfig:
    """With the largest tile that fits in `room` bytes. It raises what would have stopped the run later."""
    kind, upscaler = config.kind(), build(config)
    assert isinstance(upscaler, TiledUpscaler)
    tiling = own = upscaler.tiling
    while (needed := kind.weight_bytes + kind.pixel_bytes * (scale * tiling.largest) ** 2) > room:
        if config.tile_size is not None or (smaller := tiling.smaller()) is None:
            if is_named:  # The trial has the last word.
                break
            raise UserError(f"It needs {needed / 2**30:.1f} GB of the GPU, where {room / 2**30:.1f} can be spared.")
        tiling = smaller
    upscaler = build(config if tiling == own else replace(config, tile_size=tiling.largest))
    assert isinstance(upscaler, TiledUpscaler)
    tiles, pixels = upscaler.count_tiles()
    if not is_named:
        _require_quick(_BEST_SECONDS_A_MEGAPIXEL * pixels / 1e6, "at least")
    upscaler.check()
    seconds = upscaler.rehearse(times=1 if is_named else 2)  # The first time loads and warms up.
    if not is_named:
        _require_quick(seconds * tiles, "about")
    return config if upscaler.tiling == own else replace(config, tile_size=upscaler.tiling.largest)


def _require_quick(seconds: float, how_exact: str) -> None:
    if seconds > 60 * _MOST_MINUTES:
        raise UserError(f"It would take {how_exact} {math.ceil(seconds / 60)} minutes.")
