"""The Gaussians that training starts from: RoSplat's prediction, the sparse points, or a scene that the user has."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from rosplat_ns.prediction import predict_capture
from splat_core.capture.digests import among, photo_digests
from splat_core.capture.points import Points, seed_gaussians
from splat_core.device.memory import on_cpu_if_need_be
from splat_core.gaussians import Gaussians
from splat_core.geometry.merging import merged
from splat_core.host.placing import placed
from splat_core.stored.scene import open_scene
from splatsure_ns.training.recipes import FROM_POINTS, FROM_ROSPLAT

if TYPE_CHECKING:
    from splatsure_ns.config import SplatsureModelConfig
    from splatsure_ns.datamanager import SplatsureDataManager

_BUDGET_SHARE = 0.6  # The rest is for densification, which knows where the error is.
_FADE = 0.5  # What lies behind an opaque, wrong surface would get no gradient.
_OPTION = "--pipeline.model.start"


def starting_scene(config: SplatsureModelConfig, data: SplatsureDataManager, budget: int) -> Gaussians:
    """Its colours are harmonics, of any degree."""
    start, points = config.full_recipe().start, data.capture.points
    if config.random_init:
        return _seeds(config, None, budget)
    if start == FROM_POINTS:
        return _seeds(config, points, budget)
    if start != FROM_ROSPLAT:
        return _users_scene(Path(start), data, budget)
    print("Predicting the starting scene with RoSplat.")
    count = max(1, round(_BUDGET_SHARE * budget))
    predict = partial(predict_capture, data.capture.train, points and points[0], count)
    scene = on_cpu_if_need_be(predict, torch.device(data.device), "the prediction")
    if scene is None:
        print(f"The photos give no depth, so training starts from {'the sparse' if points else 'random'} points.")
        return _seeds(config, points, budget)
    return replace(scene, opacities=_FADE * scene.opacities)


def _seeds(config: SplatsureModelConfig, points: Points | None, budget: int) -> Gaussians:
    if points is None:
        positions = (torch.rand(config.num_random, 3) - 0.5) * config.random_scale
        points = positions, torch.randint(256, positions.shape, dtype=torch.uint8)
    if len(points[0]) > budget:
        chosen = torch.randperm(len(points[0]))[:budget]
        points = points[0][chosen], points[1][chosen]
    return seed_gaussians(points, sh_degree=0)


def _users_scene(path: Path, data: SplatsureDataManager, budget: int) -> Gaussians:
    way_out = f"Give {_OPTION} a scene that was made from these poses."
    scene = placed(
        open_scene(path), data.capture, data.config.dataparser, data.config.exif, way_out, torch.device(data.device)
    )
    count = len(scene.gaussians)
    merging = f", merged to the budget of {budget:,} (--pipeline.model.max-gaussians)" * (count > budget)
    print(f"Starting from the {count:,} Gaussians of {path}{merging}.", *scene.notes)
    placement = data.capture.record.placement
    if seen := among(scene.sources, data.capture.held_out, placement):
        print(f"It was made from {len(seen)} of the held-out photos. `hires-splat score` will leave them out.")
    data.note_sources(scene.sources | photo_digests(seen, placement))
    eyes = torch.stack([view.position for view in data.train_views]).cpu()
    return merged(scene.gaussians, eyes, budget)
