"""The SplatSuRe pipeline: an LR stage, then scoring and upsampling, then an HR stage."""

from __future__ import annotations

import math
import timeit
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from gsplat.strategy import ops
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation
from torch import Tensor

from splat_core.host.forecast import in_words
from splat_core.host.pipeline import SplatPipeline
from splat_core.images.resampling import Size
from splat_core.kernels.backends import backend_of
from splat_core.kernels.graphs import Recorder, can_record
from splat_core.photometric import photometric_loss
from splat_core.render import render
from splat_core.render.records import MAX_SH_DEGREE
from splatsure_ns.datamanager import SplatsureDataManager
from splatsure_ns.model import SplatsureModel
from splatsure_ns.photos.photo_model import row_of
from splatsure_ns.training import length
from splatsure_ns.training.adam import OwnAdam, is_plain_adam
from splatsure_ns.training.photo_fitting import PhotoFitting, flaws_of
from splatsure_ns.training.replay import Replayer, say_not_replayed
from splatsure_ns.training.schedule import RefinementSchedule, camera_extent
from splatsure_ns.training.stages import Stage
from splatsure_ns.training.start import starting_scene
from splatsure_ns.training.step import POSES, Plan, TrainingStep, Visit
from splatsure_ns.training.supervision import SrSupervision, least_weight
from splatsure_ns.training.surface_prior import SurfacePrior
from splatsure_ns.upsamplers import Upscaler, choose_upscaler

if TYPE_CHECKING:
    from splatsure_ns.config import SplatsurePipelineConfig

_SETTLING_STEPS = 100  # Until then the seeds are too faint to have a surface.
_SINCE_FORMAT_3 = tuple(
    f"_model.{name}" for name in ("photos.", "free_exposure.", "trained_range", "landmarks", "camera_optimizer.")
)
_WEIGHT_MAPS = "weight_maps"
_GROWTH = 2.0  # How much slower the mean step is than the first ones, as Gaussians multiply and gain harmonics.


class SplatsurePipeline(SplatPipeline):
    config: SplatsurePipelineConfig
    datamanager: SplatsureDataManager
    model: SplatsureModel

    def settle_options(self) -> None:
        config, data = self.config.model, self.datamanager
        if config.sh_degree is None and (run := data.stored_run()):
            config.sh_degree = math.isqrt(run.tensors("gauss_params.")["features_rest"].shape[1] + 1) - 1
        elif config.sh_degree is None:
            suited = length.suited_sh_degree(len(data.capture.train))
            config.sh_degree = suited if config.full_recipe().follows_photos else MAX_SH_DEGREE

    def suited_steps(self) -> int:
        return length.suited_steps(self._photo_sizes(), self.device.type)

    def _photo_sizes(self) -> list[Size]:
        return [frame.size for frame in self.datamanager.capture.train]

    def _plan_stages(self, first_step: int, total_steps: int) -> None:
        model, fraction = self.model, self.model.recipe.lr_fraction
        useful = length.useful_steps(self._photo_sizes()) if model.recipe.suits_capture else total_steps
        # Once the HR stage has begun its boundary is history; before that it follows the run's length.
        if not 0 <= model.stage_boundary < first_step:
            planned = total_steps if fraction == 1 else round(fraction * min(total_steps, useful))
            model.stage_boundary.fill_(max(first_step, planned))
        self._boundary, self._total_steps = int(model.stage_boundary), total_steps
        # A stored run's LR stage may alone be longer than is useful.
        least = 2 * self._boundary if self._boundary < total_steps else 0
        self._horizon = min(total_steps, max(useful, least))

    def begin_training(self, first_step: int, total_steps: int, run_dir: Path) -> None:
        super().begin_training(first_step, total_steps, run_dir)
        model, data = self.model, self.datamanager
        self._run_dir = run_dir
        self._plan_stages(first_step, total_steps)
        self._budget = model.config.max_gaussians = model.config.max_gaussians or self._default_budget()
        self._flaws = flaws_of(model, data)
        self._supervision: SrSupervision | None = None
        self._uses_sr = model.recipe.sr_weighting != "none" and self._boundary < total_steps and data.output_scale > 1
        if self._uses_sr:
            print(f"Upsampler: {self.config.upsampler.name}, {data.output_scale}x, from step {self._boundary}.")
            self._upscaler().check()
        self._size_unit = camera_extent(data.train_views) if model.recipe.follows_3dgs else 1.0
        if first_step == 0:
            self._plant_seeds()
        model.note_landmarks()
        self._fitting = PhotoFitting(model, data, self._flaws)
        self._prior = (
            SurfacePrior.for_capture(model.landmarks, data.train_views) if model.recipe.surface_prior else None
        )
        self._choose_step()

    def _choose_step(self) -> None:
        """The fastest kind that the options allow."""
        data, unfused = self.datamanager, self._why_not_fused()
        adam = None if unfused else OwnAdam(self._optimizers)
        self._step = TrainingStep(self.model, self._fitting, self._prior, adam)
        self._replayer: Replayer | None = None
        if not (self.config.cuda_graph and can_record(self.device)):
            return
        if reason := unfused or self._why_not_replayed():
            say_not_replayed(reason)
        else:
            self._indices = torch.arange(len(data.train_views), device=self.device)
            self._replayer = Replayer(self._step.whole, Recorder(self.device), len(data.train_views))

    def _why_not_fused(self) -> str | None:
        trainer = self._trainer_config
        reasons = {
            "--pipeline.fused-step is off": not self.config.fused_step,
            "gsplat renders": backend_of(self.device) == "gsplat",
            "the recipe smooths the Gaussians": self.model.recipe.smoothing,
            "the scene is empty": not self.model.num_points,
            "gradients are logged or accumulated": trainer.log_gradients
            or any(steps != 1 for steps in trainer.gradient_accumulation_steps.values()),
            "an optimizer is not plain Adam": any(
                trainer.optimizers[name]["optimizer"].max_norm is not None or not is_plain_adam(optimizer)
                for name, optimizer in self._optimizers.items()
            ),
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def _why_not_replayed(self) -> str | None:
        if self.model.config.use_bilateral_grid:
            return "the bilateral grid uploads each photo's number"
        return "the photos differ in size" if len(set(self._photo_sizes())) > 1 else None

    def _default_budget(self) -> int:
        device = self.device.type
        if self.model.recipe.follows_photos:
            return length.suited_budget(self._photo_sizes(), device)
        return (length.MOST_GAUSSIANS if self.model.recipe.suits_capture else length.BASELINE_GAUSSIANS)[device]

    def before_save(self) -> None:
        data, model = self.datamanager, self.model
        model.prepare_drawing(data.train_views, data.output_scale if model.step >= self._boundary else None)

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        if "_model.scored.scores" in loaded_state and "_model.landmarks" not in loaded_state:
            loaded_state = self._migrated(loaded_state)
        super().load_pipeline(loaded_state, step)

    def _migrated(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Formats 1 and 2 modelled no camera. A new model's blank entries say just that."""
        blanks = {name: value for name, value in self.state_dict().items() if name.startswith(_SINCE_FORMAT_3)}
        if "_model.weight_floor" not in state:
            blanks["_model.weight_floor"] = self._floor_of_format_1(state)
        return blanks | state

    def _floor_of_format_1(self, state: dict[str, Tensor]) -> Tensor:
        """It was not stored, but no weight map goes below it."""
        if not len(state["_model.scored.scores"]) or self.model.recipe.sr_weighting != "selective":
            return torch.empty(0)
        floor = self.model.config.weight_floor
        return torch.tensor(
            [least_weight(self.datamanager.stored_run().folder / _WEIGHT_MAPS) if floor is None else floor]
        )

    def time_left(self, steps_done: int, total_steps: int, step_seconds: float) -> str:
        small_steps = max(0, min(self._boundary, total_steps) - steps_done)
        large_seconds = step_seconds
        if small_steps:
            large_seconds += max(0.0, self._drawing_seconds(self.datamanager.output_scale) - self._drawing_seconds(1))
        seconds = small_steps * step_seconds + (total_steps - steps_done - small_steps) * large_seconds
        growth = _GROWTH if steps_done < total_steps / 2 else 1.0
        return in_words(growth * seconds) + (", plus the upsampler's time" if self._uses_sr and small_steps else "")

    def _drawing_seconds(self, scale: int) -> float:
        """Of a render and a loss at this scale, there and back, on a copy of the scene."""
        scene = self.model.scene(0).map(lambda part: part.detach().requires_grad_())
        view = self.datamanager.train_views[0]
        view = view.resized(view.width * scale, view.height * scale)

        def draw() -> None:
            image = render(scene, view).color
            torch.autograd.grad(photometric_loss(image, image.detach(), 0.2), scene.opacities)[0].sum().item()

        return min(timeit.repeat(draw, number=1, repeat=2))

    def _upscaler(self) -> Upscaler:
        data = self.datamanager
        return choose_upscaler(self.config.upsampler, data.photos, data.output_scale, data.device, self._flaws)

    def _plant_seeds(self) -> None:
        data, model = self.datamanager, self.model
        model.start_from(starting_scene(model.config, data, self._budget), data.train_views)

    def _stage(self, step: int) -> Stage:
        return Stage.at(step, self._boundary, self._horizon)

    def progress(self, step: int, total_steps: int) -> float:
        return self._stage(step).progress(step)

    def rate_factor(self, group: str, step: int) -> float:
        recipe, pose_factor = self.model.recipe, self._fitting.pose_rate_factor
        of_recipe = {"means": self._size_unit, "opacities": recipe.opacity_rate_factor, "camera_opt": pose_factor}
        return self._stage(step).rate_factor(group, step, eager=recipe.suits_capture) * of_recipe.get(group, 1.0)

    def _schedule(self, stage: Stage) -> RefinementSchedule:
        config, recipe = self.model.config, self.model.recipe
        is_last = stage.high_resolution or self._boundary >= self._total_steps
        budget = round(self._budget * (1 if is_last else recipe.lr_budget_share))
        views, pauses = len(self.datamanager.train_views), not recipe.follows_3dgs
        return RefinementSchedule(config, stage, views, budget, self._size_unit, pauses)

    def saves_after(self, step: int) -> bool:
        return self._uses_sr and step + 1 == self._boundary

    def get_training_callbacks(self, training_callback_attributes: Any) -> list[TrainingCallback]:
        self._optimizers = training_callback_attributes.optimizers.optimizers
        self._trainer_config = training_callback_attributes.trainer.config
        return [
            TrainingCallback([TrainingCallbackLocation.BEFORE_TRAIN_ITERATION], self._before_step),
            TrainingCallback([TrainingCallbackLocation.AFTER_TRAIN_ITERATION], self._after_step),
        ]

    @torch.no_grad()
    def _before_step(self, step: int) -> None:
        """Slow at the boundary, and safe to interrupt: it leaves the Gaussians as they are."""
        model, data = self.model, self.datamanager
        model.step = step
        if step < self._boundary or not self._uses_sr or self._supervision is not None:
            return
        if step == self._boundary > 0 or (model.recipe.sr_weighting == "selective" and not len(model.scored.load()[0])):
            print("Scoring the Gaussians.")
            model.score([model.posed(view, index) for index, view in enumerate(data.train_views)])
        is_restored = self.config.upsampler.name == "builtin" and (self._flaws.blur or self._flaws.jpeg)
        flaws = None if is_restored else self._flaws
        self._supervision = SrSupervision(model, data, self._upscaler(), flaws, self._run_dir / _WEIGHT_MAPS)
        print(f"Training at {data.output_scale}x.")

    def _enter_hr_stage(self) -> None:
        model = self.model
        if model.recipe.fresh_hr_model:
            # Through gsplat, for new Parameters: the last step's graph still holds the shapes of the old ones.
            ops.remove(model.gauss_params, self._optimizers, {}, torch.ones_like(model.means[:, 0], dtype=torch.bool))
            for name in model.gauss_params:
                self._optimizers[name].state.clear()
            self._plant_seeds()
        model.densifier.reset(model.means)

    def _prepare_step(self, step: int) -> tuple[Plan, Visit]:
        """All that the host decides and fetches."""
        model, config, stage = self.model, self.model.config, self._stage(step)
        if step == self._boundary > 0:
            self._enter_hr_stage()
        lifetime = stage if model.recipe.fresh_hr_model else Stage(0, self._horizon, stage.high_resolution)
        sh_degree = (step - lifetime.start) // max(1, lifetime.scaled(config.sh_degree_interval))
        plan = Plan(
            high_resolution=stage.high_resolution,
            scale=self.datamanager.output_scale if stage.high_resolution else 1,
            sh_degree=min(sh_degree, config.sh_degree or 0),
            observes=self._schedule(stage).is_active(step + 1 - stage.start),
            looks_off_photo=self._prior is not None and step % 2 == 0 and step > _SETTLING_STEPS,
            limits_scale_ratio=config.use_scale_regularization and step % 10 == 0,
        )
        view, batch = self.datamanager.next_train(step)
        index, adam, settings = batch["image_idx"], self._step.adam, None
        target = None if self._supervision is None else self._supervision.target(index)
        if adam is not None:
            moves_poses = self._replayer is not None and POSES in self._optimizers
            settings = adam.next_settings([*plan.groups, POSES] if moves_poses else plan.groups)
        return plan, Visit(index, view, batch["pixels"], target, settings)

    def get_train_loss_dict(self, step: int) -> tuple[Any, dict[str, Tensor], dict[str, Any]]:
        return {}, self._step.losses(*self._prepare_step(step)), {"gaussian_count": self.model.num_points}

    def whole_step(self, step: int) -> tuple[Tensor, dict[str, Tensor], dict[str, Any]] | None:
        if self._replayer is None:
            return None
        plan, visit = self._prepare_step(step)
        visit = replace(visit, index=self._indices[row_of(visit.index)])
        return *self._replayer.run(plan, visit, self._step.state()), {"gaussian_count": self.model.num_points}

    def _after_step(self, step: int) -> None:
        model, views, stage = self.model, self.datamanager.train_views, self._stage(step)
        schedule, done = self._schedule(stage), step + 1 - stage.start
        if self._replayer is None:
            self._step.finish()
        if not model.num_points or not schedule.is_active(done):
            return
        if rule := schedule.refinement(done):
            model.densifier.refine(model.gauss_params, self._optimizers, rule)
            model.update_smoothing(views)
        if schedule.resets_opacity(done):
            ops.reset_opa(model.gauss_params, self._optimizers, {}, 2 * schedule.config.cull_alpha_thresh)

    def score_held_out(self, index: int) -> tuple[dict[str, float], dict[str, Tensor]]:
        """`scale` says at what size: 1 means at the input's, as no larger original exists."""
        metrics, images = super().score_held_out(index)
        scale = metrics["width"] / self.datamanager.capture.held_out[index].size[0]
        return metrics | {"scale": scale, "at_input_size": float(scale == 1)}, images
