"""Which views each view is matched against, and the plane sweep over their features."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rosplat_ns.backbones.depthsplat.layers import Maps

# How many sampled feature values exist at once: a cache's worth on a CPU, enough to hide launches on a GPU.
CPU_SAMPLES, CUDA_SAMPLES = 2**21, 2**27


@dataclass(frozen=True)
class Neighbours:
    indices: Int[Tensor, "views neighbours"]
    projections: Float[Tensor, "views neighbours 3 4"]
    """From a view's (u, v, 1, 1 / depth) to the neighbour's homogeneous (u, v); u and v span the image as 0 to 1."""

    @staticmethod
    def nearest(intrinsics: Float[Tensor, "views 3 3"], camera_to_world: Float[Tensor, "views 4 4"]) -> Neighbours:
        """Intrinsics are normalized. The authors use a view's own for its neighbours too; we use the neighbour's."""
        views, positions = len(intrinsics), camera_to_world[:, :3, 3]
        if views > 3:
            rank = (positions[:, None] - positions).norm(dim=-1)
        else:
            rank = torch.arange(views).to(positions).repeat(views, 1)
        indices = rank.fill_diagonal_(torch.inf).argsort(dim=1, stable=True)[:, : min(2, views - 1)]
        world_to_neighbour = camera_to_world[indices, :3, :3].mT
        rotation = world_to_neighbour @ (camera_to_world[:, :3, :3] @ intrinsics.inverse())[:, None]
        translation = world_to_neighbour @ (positions[:, None] - positions[indices])[..., None]
        return Neighbours(indices, intrinsics[indices] @ torch.cat([rotation, translation], dim=-1))


def cost_volume(
    features: Maps, neighbours: Neighbours, view: int, inverse_depths: Float[Tensor, "planes height width"]
) -> Float[Tensor, "height width planes"]:
    """The correlation of a view's features with its neighbours', at each candidate depth."""
    _, channels, height, width = features.shape
    device = features.device
    with torch.autocast(device.type, enabled=False):
        grid = features.permute(0, 2, 3, 1)
        own = grid[view].flatten(0, 1).float()
        # A border of zeros, two wide at the far sides, gives every clamped sample four cells to read.
        others = F.pad(grid[neighbours.indices[view]].float(), (0, 0, 1, 2, 1, 2))
        # Cells lie at whole coordinates, with no half-cell shift, as in training.
        v, u = torch.meshgrid(*(torch.arange(side, device=device) / side for side in (height, width)), indexing="ij")
        projections = neighbours.projections[view]
        at_infinity = projections[..., :3] @ torch.stack([u, v, torch.ones_like(u)]).flatten(1)
        candidates = inverse_depths.flatten(1).T.nan_to_num(1.0)  # An overflow in half precision must not index.
        step = max(1, (CUDA_SAMPLES if features.is_cuda else CPU_SAMPLES) // (channels * len(inverse_depths)))
        costs = []
        for start in range(0, height * width, step):
            cells = slice(start, start + step)
            landed = at_infinity[..., cells, None] / candidates[cells] + projections[..., 3, None, None]
            if torch.is_grad_enabled():
                costs.append(checkpoint(_correlate, own[cells], others, landed, use_reentrant=False))
            else:
                costs.append(_correlate(own[cells], others, landed))
        return torch.cat(costs).view(height, width, -1) / (len(others) * channels**0.5)


def _correlate(
    own: Float[Tensor, "cells channels"],
    others: Float[Tensor, "neighbours padded_height padded_width channels"],
    landed: Float[Tensor, "neighbours 3 cells planes"],
) -> Float[Tensor, "cells planes"]:
    count, rows, columns, channels = others.shape
    z = landed[:, 2].clamp(min=1e-3)
    x = (landed[:, 0] / z * (columns - 3) + 1).clamp(0, columns - 2)
    y = (landed[:, 1] / z * (rows - 3) + 1).clamp(0, rows - 2)
    first = (
        torch.arange(count, device=own.device, dtype=torch.int32)[:, None, None] * rows + y.int()
    ) * columns + x.int()
    right, down = x.frac(), y.frac()
    indices = torch.cat([first, first + 1, first + columns, first + columns + 1])
    weights = torch.cat([(1 - right) * (1 - down), right * (1 - down), (1 - right) * down, right * down])
    # Bilinear sampling, summed over the neighbours, as a weighted sum of table rows: `grid_sample` gathers each
    # channel on its own and is many times slower on a CPU.
    samples = F.embedding_bag(
        indices.flatten(1).T, others.reshape(-1, channels), mode="sum", per_sample_weights=weights.flatten(1).T
    )
    return (own[:, None] @ samples.view(len(own), -1, channels).mT)[:, 0]
