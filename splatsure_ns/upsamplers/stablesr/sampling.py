"""Aggregation sampling: the networks predict tile by tile, and one DDPM step moves the whole latent."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import torch
from diffusers import DDPMScheduler
from jaxtyping import Float
from torch import Tensor

from splatsure_ns.upsamplers.stablesr.layers import Latents

Predictor: TypeAlias = Callable[[Latents, Latents, int], Latents]
"""(noisy tiles, the photo's tiles, timestep) -> noise or velocity."""

_TILES_PER_BATCH = 64  # Keeps the largest activation within the 32-bit indices of CUDA's kernels.


def make_scheduler(steps: int, prediction_type: str) -> DDPMScheduler:
    scheduler = DDPMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        clip_sample=False,
        prediction_type=prediction_type,
        timestep_spacing="linspace",
    )
    scheduler.set_timesteps(steps)
    return scheduler


def noise_like(latent: Latents, generator: torch.Generator) -> Latents:
    """Drawn on the CPU, so that a seed means the same on every device."""
    return torch.randn(latent.shape, generator=generator).to(latent.device)


def sample(
    predict: Predictor,
    photos: Sequence[Latents],
    scheduler: DDPMScheduler,
    tile: int,
    generators: Sequence[torch.Generator],
) -> list[Latents]:
    """Latents of any sizes go through the steps together, each with its own noise."""
    noisy = [
        scheduler.add_noise(photo, noise_like(photo, generator), scheduler.timesteps[:1])
        for photo, generator in zip(photos, generators, strict=True)
    ]
    for timestep in scheduler.timesteps.tolist():
        predictions = predict_tiled(predict, noisy, photos, timestep, tile)
        noisy = [
            scheduler.step(prediction, timestep, latent, generator=generator).prev_sample
            for prediction, latent, generator in zip(predictions, noisy, generators, strict=True)
        ]
    return noisy


def predict_tiled(
    predict: Predictor, noisy: Sequence[Latents], photos: Sequence[Latents], timestep: int, tile: int
) -> list[Latents]:
    """The Gaussian-weighted mean over tiles that overlap by half. In float32: corner weights are near 1e-10."""
    tiles = [(owner, window) for owner, latent in enumerate(noisy) for window in _windows(latent, tile)]
    weights = tile_weights(tile).to(noisy[0])
    totals, coverages = ([torch.zeros_like(latent) for latent in noisy] for _ in range(2))
    for first in range(0, len(tiles), _TILES_PER_BATCH):
        batch = tiles[first : first + _TILES_PER_BATCH]
        noisy_tiles, photo_tiles = (
            torch.cat([latents[owner][window] for owner, window in batch]) for latents in (noisy, photos)
        )
        for (owner, window), prediction in zip(batch, predict(noisy_tiles, photo_tiles, timestep), strict=True):
            totals[owner][window] += prediction * weights
            coverages[owner][window] += weights
    return [total / coverage for total, coverage in zip(totals, coverages, strict=True)]


def _windows(latent: Latents, tile: int) -> list[tuple[slice, ...]]:
    starts = ([*range(0, length - tile, tile // 2), length - tile] for length in latent.shape[2:])
    return [np.s_[:, :, top : top + tile, left : left + tile] for top, left in itertools.product(*starts)]


def tile_weights(tile: int) -> Float[Tensor, "tile tile"]:
    """The row and column centres differ by half a pixel, as the authors' do."""
    positions = torch.arange(tile, dtype=torch.float64)
    rows, columns = (
        torch.exp(-((positions - centre) ** 2) / (0.02 * tile**2)) for centre in (tile / 2, (tile - 1) / 2)
    )
    return rows[:, None] * columns / (0.02 * math.pi)
