"""When to densify and to reset opacities: Splatfacto's options, counted within a stage and scaled to its length."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from splat_core.view import View
from splatsure_ns.training.densification import Refinement
from splatsure_ns.training.stages import Stage

if TYPE_CHECKING:
    from nerfstudio.models.splatfacto import SplatfactoModelConfig

_MIN_INTERVAL = 50
_READIER, _LONGER = 4, 1.6


def camera_extent(views: Sequence[View]) -> float:
    """3DGS's unit of length: a tenth more than the farthest camera's distance from their mean."""
    positions = torch.stack([view.position for view in views])
    return 1.1 * (positions - positions.mean(0)).norm(dim=1).max().item()


@dataclass(frozen=True)
class RefinementSchedule:
    """Its methods take the number of steps done in the stage."""

    config: SplatfactoModelConfig
    stage: Stage
    views: int
    budget: int
    size_unit: float = 1.0
    """The length in which the thresholds on size are given."""
    pauses_after_reset: bool = True
    fills_budget: bool = False
    """Whether it grows more readily and for longer, so that the budget alone limits it."""

    @property
    def interval(self) -> int:
        """Long enough to hear from each photo, within the user's own interval."""
        asked = self.config.refine_every
        return max(self.stage.scaled(asked), min(asked, max(self.views, _MIN_INTERVAL)))

    @property
    def reset_interval(self) -> float:
        return self.interval * self.config.reset_alpha_every or math.inf

    def is_active(self, done: int) -> bool:
        return done <= self.stage.scaled(self.config.stop_split_at) * (_LONGER if self.fills_budget else 1)

    def resets_opacity(self, done: int) -> bool:
        """Only if a later round can prune what does not recover."""
        return done % self.reset_interval == 0 and self.is_active(done + self.views + 2 * self.interval)

    def refinement(self, done: int) -> Refinement | None:
        config, has_reset = self.config, done > self.reset_interval
        pause = self.views + self.interval if self.pauses_after_reset else 0
        recovering = has_reset and 0 < done % self.reset_interval < pause
        if done % self.interval or done <= self.stage.scaled(config.warmup_length) or recovering:
            return None
        by_screen = done < self.stage.scaled(config.stop_screen_size_at)
        # Culling waits for the first reset and the recovery from it, so its end must be counted in rounds as they are.
        last_cull = (
            config.stop_screen_size_at * self.interval / config.refine_every + self.views - self.views % self.interval
        )
        culls_by_screen = has_reset and config.stop_screen_size_at > 0 and done < last_cull
        return Refinement(
            grow_gradient=config.densify_grad_thresh / (_READIER if self.fills_budget else 1),
            split_size=config.densify_size_thresh * self.size_unit,
            split_screen_size=config.split_screen_size if by_screen else math.inf,
            cull_opacity=config.cull_alpha_thresh,
            cull_size=config.cull_scale_thresh * self.size_unit if has_reset else math.inf,
            cull_screen_size=config.cull_screen_size if culls_by_screen else math.inf,
            budget=self.budget,
        )
