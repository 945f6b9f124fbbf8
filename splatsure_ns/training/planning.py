"""Settling a run's open options by one plan, before any long work. They are stored, so that resuming stays exact."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from splat_core.stored.run import Run
from splatsure_ns.training.outline import DEFAULT_MINUTES, Outline, Planner, Wishes
from splatsure_ns.training.speed import slowness_of

if TYPE_CHECKING:
    from splatsure_ns.config import SplatsureModelConfig
    from splatsure_ns.datamanager import SplatsureDataManager


def outline_of(
    config: SplatsureModelConfig, data: SplatsureDataManager, steps: int | None, minutes: float | None
) -> tuple[Outline, float | None]:
    """And the seconds that it should take, if they decided it. `steps` wins over `minutes`."""
    device, recipe, run = torch.device(data.device), config.full_recipe(), data.stored_run()
    gaussians = config.max_gaussians or (None if recipe.follows_photos else recipe.budget(device.type))
    wishes = Wishes(
        gaussians, None if data.chooses_scale else data.output_scale, not data.chooses_size, config.coarse_steps
    )
    if run is not None or not recipe.suits_capture:  # A scene is fitted to its sizes, and a baseline's are its paper's.
        coarse_steps = config.coarse_steps or (run.option("pipeline.model.coarse_steps", 0) if run else 0)
        wishes = Wishes(gaussians, data.output_scale, True, coarse_steps)
    planner = Planner(data.photo_sizes, data.output_scale, recipe.lr_fraction, wishes)
    if steps is not None:
        return planner.for_steps(steps), None

    stored_steps = run.option("max_num_iterations", 0) if run else 0
    if run and run.option("minutes") is not None and minutes in (None, run.option("minutes")):
        return _as_stored(run, planner, stored_steps), None
    slowness = slowness_of(device)
    outline = planner.for_minutes(minutes or DEFAULT_MINUTES[device.type], device.type, slowness)
    if run and outline.steps <= stored_steps:
        return _as_stored(run, planner, stored_steps), None
    return outline, planner.seconds(outline, device.type, slowness)


def _as_stored(run: Run, planner: Planner, steps: int) -> Outline:
    outline = planner.for_steps(steps)
    gaussians = planner.wishes.gaussians or run.option("pipeline.model.max_gaussians", outline.gaussians)
    return replace(outline, gaussians=gaussians)
