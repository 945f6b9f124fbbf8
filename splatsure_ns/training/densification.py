"""Growing and pruning Gaussians as 3DGS does, under a budget.

gsplat's own strategy has no budget, counts absolute steps, waits for the GPU on every step, and is not checkpointed.
Its operations leave a broken scene if memory runs out halfway.
"""

import math
from dataclasses import dataclass

import torch
from gsplat.utils import normalized_quat_to_rotmat
from jaxtyping import Float
from torch import Tensor, nn

from splat_core.render.arithmetic.learning import observed
from splat_core.render.records import Footprints
from splat_core.view import View
from splatsure_ns.training.rows import VALUES, Optimizers, gathered, install

_SPLIT_SHRINK = 1.6


@dataclass(frozen=True)
class Refinement:
    """The thresholds of one round."""

    grow_gradient: float
    """On the mean gradient of the projected centre, with the image spanning -1 to 1."""
    split_size: float
    """A Gaussian that grows is split if it is larger than this in the world, and otherwise copied."""
    split_screen_size: float
    cull_opacity: float
    cull_size: float
    cull_screen_size: float
    budget: int


class Densifier(nn.Module):
    """The statistics gathered between rounds, as buffers so that a resumed run has them."""

    gradient_sums: Tensor
    view_counts: Tensor
    screen_sizes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.reset(torch.empty(0))

    def reset(self, means: Tensor) -> None:
        blanks = {name: means.new_zeros(len(means)) for name in ("gradient_sums", "view_counts", "screen_sizes")}
        for name, blank in blanks.items():
            self.register_buffer(name, blank)

    def statistics(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.gradient_sums, self.view_counts, self.screen_sizes

    def observe(self, footprints: Footprints, view: View) -> None:
        x, y = footprints.centre_gradients().unbind(1)
        frame = view.width, view.height, max(view.width, view.height)
        self.gradient_sums, self.view_counts, self.screen_sizes = observed(
            self.statistics(), footprints.radii, x, y, frame
        )

    @torch.no_grad()
    def refine(self, parameters: nn.ParameterDict, optimizers: Optimizers, rule: Refinement) -> None:
        sizes, gradients = parameters["scales"].amax(1).exp(), self.gradient_sums / self.view_counts.clamp_min(1)
        # Phrased as what stays, so that NaN goes.
        kept = (parameters["opacities"][:, 0].sigmoid() >= rule.cull_opacity) & (sizes <= rule.cull_size)
        kept &= (self.screen_sizes <= rule.cull_screen_size) & parameters["means"].isfinite().all(1)
        if not kept.any():  # An empty scene could never recover.
            kept = ~kept
        too_wide = self.screen_sizes > rule.split_screen_size
        wanted = kept & (too_wide | (gradients > rule.grow_gradient))
        room = max(0, rule.budget - int(kept.sum()))
        neediest = torch.where(wanted, gradients, -1).argsort(descending=True)[:room]
        grown = wanted & torch.zeros_like(wanted).index_fill_(0, neediest, True)
        splits = grown & (too_wide | (sizes > rule.split_size))

        staying, copied, split = (mask.nonzero()[:, 0] for mask in (kept & ~splits, grown & ~splits, splits))
        rows = gathered(parameters, optimizers, torch.cat([staying, copied, split, split]), old=len(staying))
        first_half = len(staying) + len(copied)
        _scatter(*(rows[name][VALUES][first_half:] for name in ("means", "quats", "scales")))
        self.reset(rows["means"][VALUES])
        install(parameters, optimizers, rows)


def _scatter(means: Float[Tensor, "n 3"], quats: Float[Tensor, "n 4"], log_scales: Float[Tensor, "n 3"]) -> None:
    """In place, each becomes a smaller one at a random point of itself."""
    rotations = normalized_quat_to_rotmat(nn.functional.normalize(quats, dim=1))
    means += (rotations * (log_scales.exp() * torch.randn_like(means))[:, None]).sum(2)
    log_scales -= math.log(_SPLIT_SHRINK)
