"""Alpha normalization: a surface is as opaque from many input views as from m."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from jaxtyping import Float, Int
from torch import Tensor

from rosplat_ns.backbones.interface import PixelGaussians, PosedImages
from rosplat_ns.modules.overlap import overlap_counts, surface_shares
from rosplat_ns.options import NormalizationConfig
from splat_core.render.records import MIN_ALPHA

TABLE_STEPS = 512
LEAST_EXPONENT = 0.02


@dataclass(frozen=True)
class Normalizer:
    """Which of a backbone's Gaussians stay, and how their opacities change."""

    kept: Int[Tensor, " kept"]
    exponents: Float[Tensor, " kept"]
    """The paper's m / m̃."""
    keeps_coverage: bool

    def __call__(self, opacities: Float[Tensor, " n"]) -> Float[Tensor, " kept"]:
        formula = coverage_opacities if self.keeps_coverage else paper_opacities
        return formula(opacities[self.kept], self.exponents)


@torch.no_grad()
def plan_normalization(
    inputs: PosedImages, pixels: PixelGaussians, config: NormalizationConfig, trained_overlap: int | None = None
) -> Normalizer:
    """Masked pixels are dropped in every mode. Weights trained without normalization are never made more opaque."""
    config.check()
    m = config.m or trained_overlap or 1
    cameras, depth, valid = inputs.cameras, pixels.depth.float(), inputs.valid
    if config.mode == "off":
        exponents = valid
    elif config.mode == "surface":
        trust = valid * pixels.gaussians.opacities.view_as(depth)
        band = config.tau, config.surface_tau
        exponents = m * surface_shares(cameras, depth, trust, band, max(config.layers, math.ceil(m)))
        exponents = exponents * ((exponents > LEAST_EXPONENT) & (trust > MIN_ALPHA))
    else:
        exponents = m * valid / overlap_counts(cameras, depth, valid, config.tau)
    if trained_overlap is not None:
        exponents = exponents.clamp(max=1)
    kept = exponents.flatten().nonzero()[:, 0]
    return Normalizer(kept, exponents.flatten()[kept], config.mode in ("surface", "coverage"))


def paper_opacities(opacities: Float[Tensor, " n"], exponents: Float[Tensor, " n"]) -> Float[Tensor, " n"]:
    """The paper's 1 − (1 − α)^(m/m̃), on the opacity in place of each pixel's α. The two agree only at the centre."""
    return -torch.expm1(exponents * torch.log1p(-opacities.clamp(max=1 - 1e-6)))


def coverage_opacities(opacities: Float[Tensor, " n"], exponents: Float[Tensor, " n"]) -> Float[Tensor, " n"]:
    """Multiplies the optical depth of the whole footprint by m/m̃, as the paper does that of each pixel.

    That depth, the integral of −log(1 − alpha) over the part that is drawn, is proportional to the dilogarithm's
    Li₂(o) − Li₂(cut-off).
    """
    levels, depths = _optical_depths(opacities.device)
    scaled = _interpolate(_interpolate(opacities, levels, depths) * exponents, depths, levels)
    return torch.where(opacities > MIN_ALPHA, scaled.clamp(max=1), opacities)


@cache
def _optical_depths(device: torch.device) -> tuple[Tensor, Tensor]:
    with torch.inference_mode(False):
        levels = torch.linspace(MIN_ALPHA, 1, TABLE_STEPS + 1, dtype=torch.float64)
        middles = (levels[1:] + levels[:-1]) / 2
        depths = torch.cat([levels[:1] * 0, (-torch.log1p(-middles) / middles * levels.diff()).cumsum(0)])
        return levels.float().to(device), depths.float().to(device)


def _interpolate(x: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    left = (torch.searchsorted(xs, x.detach().contiguous()) - 1).clamp(0, len(xs) - 2)
    return ys[left] + (x - xs[left]) * (ys.diff() / xs.diff())[left]
