"""The fastest kind of step that the options allow: plain, fused, or fused and replayed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from splat_core.host.course import Job
from splat_core.images.resampling import Size
from splat_core.kernels.backends import backend_of
from splat_core.kernels.graphs import Recorder, can_record
from splatsure_ns.training.adam import is_plain_adam
from splatsure_ns.training.replay import Replayer, say_not_replayed
from splatsure_ns.training.step import TrainingStep

if TYPE_CHECKING:
    from splatsure_ns.config import SplatsurePipelineConfig
    from splatsure_ns.model import SplatsureModel


def why_not_fused(config: SplatsurePipelineConfig, model: SplatsureModel, job: Job) -> str | None:
    reasons = {
        "--pipeline.fused-step is off": not config.fused_step,
        "gsplat renders": backend_of(model.device) == "gsplat",
        "the recipe smooths the Gaussians": model.recipe.smoothing,
        "the scene is empty": not model.num_points,
        "gradients are logged, accumulated or clipped": job.reads_gradients,
        "an optimizer is not plain Adam": not all(map(is_plain_adam, job.optimizers.values())),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def replayer_for(step: TrainingStep, model: SplatsureModel, sizes: list[Size], unfused: str | None) -> Replayer | None:
    """Where the device could record, but this step cannot be recorded, it says why."""
    if not can_record(model.device):
        return None
    if unfused:
        say_not_replayed(unfused)
    elif model.config.use_bilateral_grid:
        say_not_replayed("the bilateral grid uploads each photo's number")
    elif len(set(sizes)) > 1:
        say_not_replayed("the photos differ in size")
    else:
        return Replayer(step.whole, Recorder(model.device), len(sizes))
    return None
