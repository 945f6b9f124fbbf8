"""Aggregation sampling: the networks predict tile by tile, and one DDPM step moves the whole latent."""

import itertools
import math
from collections.abc import Callable
from typing import TypeAlias

import torch
from diffusers import DDPMScheduler
from jaxtyping import Float
from torch import Tensor

from splatsure_ns.upsamplers.stablesr.layers import Latents

Predictor: TypeAlias = Callable[[Latents, Latents, int], Latents]
"""(noisy tiles, the photo's tiles, timestep) -> noise or velocity."""

_TILES_PER_BATCH = 5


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
    predict: Predictor, photo: Latents, scheduler: DDPMScheduler, tile: int, generator: torch.Generator
) -> Latents:
    noisy = scheduler.add_noise(photo, noise_like(photo, generator), scheduler.timesteps[:1])
    for timestep in scheduler.timesteps.tolist():
        prediction = predict_tiled(predict, noisy, photo, timestep, tile)
        noisy = scheduler.step(prediction, timestep, noisy, generator=generator).prev_sample
    return noisy


def predict_tiled(predict: Predictor, noisy: Latents, photo: Latents, timestep: int, tile: int) -> Latents:
    """The Gaussian-weighted mean over tiles that overlap by half. In float32: corner weights are near 1e-10."""
    starts = ([*range(0, length - tile, tile // 2), length - tile] for length in noisy.shape[2:])
    windows = [(..., slice(top, top + tile), slice(left, left + tile)) for top, left in itertools.product(*starts)]
    weights = tile_weights(tile).to(noisy)
    total, coverage = torch.zeros_like(noisy), torch.zeros_like(noisy)
    for first in range(0, len(windows), _TILES_PER_BATCH):
        batch = windows[first : first + _TILES_PER_BATCH]
        noisy_tiles, photo_tiles = (torch.cat([latent[window] for window in batch]) for latent in (noisy, photo))
        for window, prediction in zip(batch, predict(noisy_tiles, photo_tiles, timestep), strict=True):
            total[window] += prediction * weights
            coverage[window] += weights
    return total / coverage


def tile_weights(tile: int) -> Float[Tensor, "tile tile"]:
    """The row and column centres differ by half a pixel, as the authors' do."""
    positions = torch.arange(tile, dtype=torch.float64)
    rows, columns = (
        torch.exp(-((positions - centre) ** 2) / (0.02 * tile**2)) for centre in (tile / 2, (tile - 1) / 2)
    )
    return rows[:, None] * columns / (0.02 * math.pi)
