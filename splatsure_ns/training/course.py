"""A SplatSuRe run: an LR stage, then scoring and upsampling, then an HR stage."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from gsplat.strategy import ops
from torch import Tensor

from splat_core.device.memory import release_memory, until_it_fits
from splat_core.errors import UserError
from splat_core.host.course import Course, Job, Result
from splat_core.host.forecast import in_words
from splatsure_ns.photos.photo_model import row_of
from splatsure_ns.training import forecast, length, thrift
from splatsure_ns.training.adam import OwnAdam
from splatsure_ns.training.photo_fitting import PhotoFitting, flaws_of
from splatsure_ns.training.replay import replayer_for
from splatsure_ns.training.room import Room
from splatsure_ns.training.rows import gathered, install
from splatsure_ns.training.schedule import RefinementSchedule, camera_extent
from splatsure_ns.training.stages import Stage, Stages
from splatsure_ns.training.start import starting_scene
from splatsure_ns.training.step import POSES, Losses, Plan, TrainingStep, Visit, why_not_fused
from splatsure_ns.training.supervision import WEIGHT_MAPS, SrSupervision
from splatsure_ns.training.surface_prior import SurfacePrior
from splatsure_ns.training.upsampling import Upsampling

if TYPE_CHECKING:
    from splatsure_ns.config import SplatsurePipelineConfig
    from splatsure_ns.datamanager import SplatsureDataManager
    from splatsure_ns.model import SplatsureModel

_SETTLING_STEPS = 100  # Until then the seeds are too faint to have a surface.


class SplatsureCourse(Course):
    def __init__(
        self,
        job: Job,
        config: SplatsurePipelineConfig,
        model: SplatsureModel,
        data: SplatsureDataManager,
        keeps_budget: bool,
    ) -> None:
        """Gives a new run's model its starting scene. It `keeps_budget` if that is the user's."""
        super().__init__(job)
        recipe, sizes, views = model.recipe, data.photo_sizes, data.train_views
        self._model, self._data = model, data
        useful = length.useful_steps(sizes) if recipe.suits_capture else job.total_steps
        self.stages = Stages.planned(
            job.first_step, job.total_steps, useful, recipe.lr_fraction, int(model.stage_boundary)
        )
        model.stage_boundary.fill_(self.stages.boundary)
        self._has_hr_stage = self.stages.boundary < job.total_steps
        self._photo_side = max(map(max, sizes)) if recipe.suits_capture else 0
        self._size_unit = camera_extent(views) if recipe.follows_3dgs else 1.0
        self.supervision: SrSupervision | None = None
        """From the first step of the HR stage on."""
        unfused = why_not_fused(config, model, job)
        self._room = Room(job, model, data, unfused is None, keeps_budget)
        self._is_thrifty = recipe.suits_capture and 2 * self._room.budget < length.supported_gaussians(sizes)

        def fitted(work: Callable[[], Result]) -> Result:
            return until_it_fits(work, self._room.make)

        flaws = fitted(lambda: flaws_of(model, data))
        self._upsampling = Upsampling(config.upsampler, data, flaws, self._room)
        if self._uses_sr:
            self._upsampling.settle()
            print(f"Upsampler: {config.upsampler.name}, {data.output_scale}x, from step {self.stages.boundary}.")
        if job.first_step == 0:
            fitted(self._plant_seeds)
        model.note_landmarks()
        self._fitting = fitted(lambda: PhotoFitting(model, data, flaws))
        self._prior = SurfacePrior.for_capture(model.landmarks, views) if recipe.surface_prior else None
        unfused = unfused or (None if model.num_points else "the scene is empty")
        self.step = TrainingStep(model, self._fitting, self._prior, None if unfused else OwnAdam(job.optimizers))
        of_grid = "the bilateral grid uploads each photo's number" if model.config.use_bilateral_grid else None
        self.replayer = replayer_for(self.step, model.device, sizes, unfused or of_grid) if config.cuda_graph else None
        self._indices = torch.arange(len(views), device=model.device)

    @property
    def _uses_sr(self) -> bool:
        return self._model.recipe.sr_weighting != "none" and self._has_hr_stage and self._data.output_scale > 1

    def progress(self, step: int) -> float:
        return self.stages.at(step).progress(step)

    def rate_factor(self, group: str, step: int) -> float:
        recipe, pose_factor = self._model.recipe, self._fitting.pose_rate_factor
        of_recipe = {"means": self._size_unit, "opacities": recipe.opacity_rate_factor, POSES: pose_factor}
        of_stage = self.stages.at(step).rate_factor(group, step, recipe.suits_capture, self._photo_side)
        return of_stage * of_recipe.get(group, 1.0)

    def time_left(self, steps_done: int, step_seconds: float) -> str:
        data, total = self._data, self.job.total_steps
        seconds, is_small = (total - steps_done) * step_seconds, steps_done < self.stages.boundary
        if is_small and self._has_hr_stage:
            self.free_working_memory()
            more = forecast.seconds_more_at(data.output_scale, lambda: self._model.scene(0), data.train_views[0])
            seconds += (total - self.stages.boundary) * more
        growth = forecast.GROWTH if steps_done < total / 2 else 1.0
        return in_words(growth * seconds) + (", plus the upsampler's time" if self._uses_sr and is_small else "")

    def saves_after(self, step: int) -> bool:
        return self._uses_sr and step + 1 == self.stages.boundary

    def before_step(self, step: int) -> None:
        """Slow at the boundary, and safe to interrupt: it leaves the Gaussians as they are."""
        self._model.step = step
        self.with_room(lambda: self._supervise(step))

    def attempt(self, step: int, iteration: Callable[[], Result]) -> Result:
        """A step that is cut short leaves each Gaussian whole, moved or not, so it can be taken again."""

        def whole() -> Result:
            self._supervise(step)  # Again, if the scale has just been lowered.
            result = iteration()
            if self.replayer is None:
                self.step.finish()
            return result

        return self.with_room(whole)

    def free_working_memory(self) -> None:
        if self.replayer is not None:
            self.replayer.drop_graphs()

    def losses(self, step: int) -> Losses:
        return self.step.losses(*self._prepare(step))

    def metrics(self) -> dict[str, Any]:
        return {"gaussian_count": self._model.num_points}

    def whole_step(self, step: int) -> tuple[Tensor, Losses, dict[str, Any]] | None:
        if self.replayer is None:
            return None
        plan, visit = self._prepare(step)
        visit = replace(visit, index=self._indices[row_of(visit.index)])
        return *self.replayer.run(plan, visit, self.step.state()), self.metrics()

    def after_step(self, step: int) -> None:
        self.with_room(lambda: self._refine(step))

    def with_room(self, work: Callable[[], Result]) -> Result:
        def make_room() -> None:
            self.step.forget()
            if self.replayer is not None:
                self.replayer.forget()
            release_memory()
            scale = self._data.output_scale
            self._room.make()
            self.has_changed_options = True
            if self._data.output_scale < scale:
                self.supervision = None
                self._upsampling.keep_tiles_of(scale)

        return until_it_fits(work, make_room)

    @torch.no_grad()
    def _supervise(self, step: int) -> None:
        model, data, boundary = self._model, self._data, self.stages.boundary
        if step < boundary or not self._uses_sr or self.supervision is not None:
            return
        self.free_working_memory()
        if step == boundary > 0 or (model.recipe.sr_weighting == "selective" and not len(model.scored.load()[0])):
            print("Scoring the Gaussians.")
            model.score([model.posed(view, index) for index, view in enumerate(data.train_views)])
        upsampling, maps = self._upsampling, self.job.folder / WEIGHT_MAPS
        while self.supervision is None:
            try:
                self.supervision = SrSupervision(model, data, upsampling, upsampling.flaws_left, maps)
            except UserError as error:
                if not upsampling.falls_back(error):
                    raise
                self.has_changed_options = True
        print(f"Training at {data.output_scale}x.")

    def _refine(self, step: int) -> None:
        model, optimizers, stage = self._model, self.job.optimizers, self.stages.at(step)
        schedule, done = self._schedule(stage), step + 1 - stage.start
        if self._is_thrifty and done % thrift.EVERY == 0:
            thrift.blunt_needles(model.gauss_params)
            if schedule.is_active(done):
                thrift.fade(model.gauss_params, thrift.EVERY / self.stages.horizon)
        if not model.num_points or not schedule.is_active(done):
            return
        if rule := schedule.refinement(done):
            self.free_working_memory()
            model.densifier.refine(model.gauss_params, optimizers, rule)
            model.update_smoothing(self._data.train_views)
        if schedule.resets_opacity(done):
            self.free_working_memory()
            ops.reset_opa(model.gauss_params, optimizers, {}, 2 * schedule.config.cull_alpha_thresh)

    def _prepare(self, step: int) -> tuple[Plan, Visit]:
        """All that the host decides and fetches."""
        model, config, stage = self._model, self._model.config, self.stages.at(step)
        if step == self.stages.boundary > 0:
            self._enter_hr_stage()
        lifetime = stage if model.recipe.fresh_hr_model else Stage(0, self.stages.horizon, stage.high_resolution)
        sh_degree = (step - lifetime.start) // max(1, lifetime.scaled(config.sh_degree_interval))
        scale = self._data.output_scale if stage.high_resolution else 1
        plan = Plan(
            high_resolution=stage.high_resolution,
            scale=scale,
            sh_degree=min(sh_degree, config.sh_degree or 0),
            observes=self._schedule(stage).is_active(step + 1 - stage.start),
            looks_off_photo=self._prior is not None and step % 2 == 0 and step > _SETTLING_STEPS,
            limits_scale_ratio=config.use_scale_regularization and step % 10 == 0,
            shrink=2 if step < (config.coarse_steps or 0) and scale == 1 else 1,
        )
        view, batch = self._data.next_train(step)
        index, adam, settings = batch["image_idx"], self.step.adam, None
        target = None if self.supervision is None else self.supervision.target(index)
        if adam is not None:
            moves_poses = self.replayer is not None and POSES in self.job.optimizers
            settings = adam.next_settings([*plan.groups, POSES] if moves_poses else plan.groups)
        return plan, Visit(index, view, batch["pixels"], target, settings)

    def _enter_hr_stage(self) -> None:
        model, optimizers = self._model, self.job.optimizers
        if model.recipe.fresh_hr_model:
            no_rows = torch.empty(0, dtype=torch.long, device=model.device)
            install(model.gauss_params, optimizers, gathered(model.gauss_params, optimizers, no_rows, 0))
            for name in model.gauss_params:
                optimizers[name].state.clear()
            self._plant_seeds()
        model.densifier.reset(model.means)

    def _plant_seeds(self) -> None:
        data, model = self._data, self._model
        model.start_from(starting_scene(model.config, data, self._room.budget), data.train_views)

    def _schedule(self, stage: Stage) -> RefinementSchedule:
        config, recipe = self._model.config, self._model.recipe
        is_last = stage.high_resolution or not self._has_hr_stage
        budget = round(self._room.budget * (1 if is_last else recipe.lr_budget_share))
        views, pauses = len(self._data.train_views), not recipe.follows_3dgs
        return RefinementSchedule(config, stage, views, budget, self._size_unit, pauses, self._is_thrifty)
