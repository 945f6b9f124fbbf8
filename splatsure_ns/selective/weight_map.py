"""Where in a view super-resolution is needed."""

from dataclasses import replace
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.gaussians import Gaussians
from splat_core.render import RenderOptions, render
from splat_core.view import View
from splatsure_ns.selective.fidelity import Fidelity

WeightNormalization = Literal["stretch", "mean"]
Map = Float[Tensor, "height width"]


@torch.no_grad()
def weight_map(gaussians: Gaussians, fidelity: Fidelity, view: View, index: int, options: RenderOptions) -> Map:
    """W = clip(1 − Render(score) + Render(this is the closest view), 0, 1)."""
    is_closest = (fidelity.closest_views == index).float()
    values = (is_closest - fidelity.scores)[:, None].repeat(1, 3)
    return (1 + render(replace(gaussians, colors=values), view, options).color[..., 0]).clamp(0, 1)


def normalized(weights: Map, how: WeightNormalization) -> Map:
    """The paper only says "normalized"; its code stretches a map whose maximum is under 0.9."""
    if how == "mean":
        return weights / weights.mean().clamp_min(1e-3)
    low, high = weights.aminmax()
    return torch.where(high < 0.9, (weights - low) / (high - low).clamp_min(1e-6), weights)
