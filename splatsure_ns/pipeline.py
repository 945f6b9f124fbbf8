"""The host's way to SplatSuRe's training, which `training/course.py` holds."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation
from torch import Tensor

from splat_core.host.course import Job, Length
from splat_core.host.forecast import in_words
from splat_core.host.pipeline import SplatPipeline
from splat_core.render.records import MAX_SH_DEGREE
from splatsure_ns.datamanager import SplatsureDataManager
from splatsure_ns.model import SplatsureModel
from splatsure_ns.training import length
from splatsure_ns.training.course import SplatsureCourse
from splatsure_ns.training.migration import migrated
from splatsure_ns.training.outline import DEFAULT_MINUTES
from splatsure_ns.training.planning import outline_of

if TYPE_CHECKING:
    from splatsure_ns.config import SplatsurePipelineConfig


class SplatsurePipeline(SplatPipeline):
    config: SplatsurePipelineConfig
    datamanager: SplatsureDataManager
    model: SplatsureModel
    course: SplatsureCourse
    """Once training has begun."""

    def settle_options(self) -> None:
        config, data = self.config.model, self.datamanager
        if config.sh_degree is None and (run := data.stored_run()):
            config.sh_degree = math.isqrt(run.tensors("gauss_params.")["features_rest"].shape[1] + 1) - 1
        elif config.sh_degree is None:
            suited = length.suited_sh_degree(len(data.capture.train))
            config.sh_degree = suited if config.full_recipe().follows_photos else MAX_SH_DEGREE

    def planned_length(self, asked: Length) -> Length:
        config, data = self.config, self.datamanager
        self._has_own_budget = config.model.max_gaussians is not None
        outline, seconds = outline_of(config.model, data, asked.steps, asked.minutes)
        config.model.max_gaussians, config.model.coarse_steps = outline.gaussians, outline.coarse_steps
        if outline.shrink > 1:
            config.datamanager.max_target_side = round(max(map(max, data.photo_sizes)) / outline.shrink)
            self.datamanager = data = config.datamanager.setup(device=data.device, test_mode=self.test_mode)
        data.lower_scale(outline.scale)
        width, height = (outline.scale * side for side in data.photo_sizes[0])
        print(
            f"The plan: {outline.steps:,} steps with up to {outline.gaussians:,} Gaussians at {width}x{height}"
            f"{f', {outline.scale}x the photos' * (outline.scale > 1)}"
            f"{f', in about {in_words(seconds)}' if seconds else ''}."
        )
        if asked.steps is not None:
            return asked
        stored = (run := data.stored_run()) and run.option("minutes")
        return Length(outline.steps, asked.minutes or stored or DEFAULT_MINUTES[self.device.type])

    def course_for(self, job: Job) -> SplatsureCourse:
        self.course = SplatsureCourse(job, self.config, self.model, self.datamanager, self._has_own_budget)
        return self.course

    def get_training_callbacks(self, training_callback_attributes: Any) -> list[TrainingCallback]:
        where = TrainingCallbackLocation
        return [
            TrainingCallback([where.BEFORE_TRAIN_ITERATION], lambda step: self.course.before_step(step)),
            TrainingCallback([where.AFTER_TRAIN_ITERATION], lambda step: self.course.after_step(step)),
        ]

    def get_train_loss_dict(self, step: int) -> tuple[Any, dict[str, Tensor], dict[str, Any]]:
        return {}, self.course.losses(step), self.course.metrics()

    def before_save(self) -> None:
        data, model = self.datamanager, self.model
        model.prepare_drawing(data.train_views, data.output_scale if model.step >= model.stage_boundary else None)

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        super().load_pipeline(migrated(loaded_state, self.model, self.datamanager.stored_run()), step)

    def score_held_out(self, index: int) -> tuple[dict[str, float], dict[str, Tensor]]:
        """`scale` says at what size: 1 means at the input's, as no larger original exists."""
        metrics, images = super().score_held_out(index)
        scale = metrics["width"] / self.datamanager.capture.held_out[index].size[0]
        return metrics | {"scale": scale, "at_input_size": float(scale == 1)}, images
