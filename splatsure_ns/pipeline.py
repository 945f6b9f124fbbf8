"""The SplatSuRe pipeline: an LR stage, then scoring and upsampling, then an HR stage."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from gsplat.strategy import ops
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackAttributes, TrainingCallbackLocation
from torch import Tensor

from splat_core.host.pipeline import SplatPipeline
from splat_core.render import render
from splatsure_ns.datamanager import SplatsureDataManager
from splatsure_ns.densification import Refinement
from splatsure_ns.loss import masked_loss
from splatsure_ns.model import SplatsureModel
from splatsure_ns.resampling import shrink, enlarge
from splatsure_ns.stages import Stage
from splatsure_ns.supervision import SrSupervision
from splatsure_ns.upsamplers import check_upsampler
from splatsure_ns.weight_map import normalized, weight_map

if TYPE_CHECKING:
    from splatsure_ns.config import SplatsurePipelineConfig

X = {}


class SplatsurePipeline(SplatPipeline):
    config: SplatsurePipelineConfig
    datamanager: SplatsureDataManager
    model: SplatsureModel

    def begin_training(self, first_step: int, total_steps: int, run_dir: Path) -> None:
        super().begin_training(first_step, total_steps, run_dir)
        model, data = self.model, self.datamanager
        # Once the HR stage has begun its boundary is history; before that it follows the run's length.
        if not 0 <= model.stage_boundary < first_step:
            model.stage_boundary.fill_(max(first_step, model.config.stage_boundary(total_steps)))
        self._boundary, self._total_steps, self._run_dir = int(model.stage_boundary), total_steps, run_dir
        self._supervision: SrSupervision | None = None
        self._uses_sr = model.config.sr_weighting != "none" and self._boundary < total_steps
        if self._uses_sr:
            print(f"Upsampler: {self.config.upsampler.name}, {data.output_scale}x, from step {self._boundary}.")
            check_upsampler(self.config.upsampler, data.photos, data.output_scale)
        if first_step == 0:
            model.plant_seeds()
            self._update_smoothing()

    def _update_smoothing(self) -> None:
        scale = self.datamanager.output_scale if self._boundary < self._total_steps else 1
        self.model.update_smoothing(self.datamanager.train_views, scale)

    def _stage(self, step: int) -> Stage:
        return Stage.at(step, self._boundary, self._total_steps)

    def _schedule(self, step):
        return Stage(0, self._total_steps, False) if self.model.recipe.one_schedule else self._stage(step)

    def progress(self, step: int, total_steps: int) -> float:
        return self._schedule(step).progress(step)

    def get_training_callbacks(
        self, training_callback_attributes: TrainingCallbackAttributes
    ) -> list[TrainingCallback]:
        self._optimizers = training_callback_attributes.optimizers.optimizers
        return [
            TrainingCallback([TrainingCallbackLocation.BEFORE_TRAIN_ITERATION], self._before_step),
            TrainingCallback([TrainingCallbackLocation.AFTER_TRAIN_ITERATION], self._after_step),
        ]

    def _before_step(self, step: int) -> None:
        model = self.model
        model.step = step
        if step >= self._boundary and self._uses_sr and self._supervision is None:
            self._supervision = self._prepare_sr(step)

    @torch.no_grad()
    def _prepare_sr(self, step: int) -> SrSupervision:
        model, config = self.model, self.model.config
        views = [model.posed(view, index) for index, view in enumerate(self.datamanager.train_views)]
        if step == self._boundary > 0:
            model.score(views)
        frozen, scores = model.scored.load()

        def weights(index: int) -> Tensor:
            view = views[index]
            if config.sr_weighting == "everywhere":
                return torch.full((view.height, view.width), config.uniform_weight, device=self.device)
            values = weight_map(frozen, scores, view, index, model.lr_render_options())
            values = normalized(values, "stretch") if config.weight_normalization == "stretch" else values
            return model.recipe.weight_floor + (1 - model.recipe.weight_floor) * values

        supervision = SrSupervision(
            self.datamanager, model.recipe, self._run_dir / "weight_maps", config.weight_normalization
        )
        supervision.write_weight_maps(weights, step)
        supervision.upsample(self.config.upsampler)
        return supervision

    def get_train_loss_dict(self, step: int) -> tuple[Any, dict[str, Tensor], dict[str, Any]]:
        model, config, stage = self.model, self.model.config, self._stage(step)
        if step == self._boundary > 0:
            if model.recipe.fresh_hr_model:
                # Through gsplat, for new Parameters: the last step's graph still holds the old ones' shapes.
                ops.remove(
                    model.gauss_params, self._optimizers, {}, torch.ones_like(model.means[:, 0], dtype=torch.bool)
                )
                model.plant_seeds()
                for name in model.gauss_params:
                    self._optimizers[name].state.clear()
            model.densifier.reset(model.means)
        view, batch = self.datamanager.next_train(step)
        index, scale = batch["image_idx"], self.datamanager.output_scale if stage.high_resolution else 1
        options = model.render_options() if stage.high_resolution else model.lr_render_options()
        if not stage.high_resolution and stage.progress(step) > 1 - model.recipe.half_fraction:
            scale = 2
        view = model.posed(view, index).resized(view.width * scale, view.height * scale)
        life = stage if model.recipe.fresh_hr_model else Stage(0, self._total_steps, False)
        sh_degree = (step - life.start) // max(1, life.scaled(config.sh_degree_interval))
        rendering = render(model.scene(sh_degree), view, replace(options, absgrad=config.use_absgrad))
        self._last = rendering.footprints, view
        background = model.training_background()
        image = model.exposed(rendering.over(background), index)

        small = shrink(image, scale, model.recipe.shrink_filter)
        lr_loss = masked_loss(small, batch["pixels"], background, config.ssim_lambda)
        losses = {"lr_loss": (1 - config.sr_weight) * lr_loss if stage.high_resolution else lr_loss}
        if self._supervision is not None:
            target = self._supervision.target(index)
            if model.recipe.highpass:
                image = image + enlarge(batch["pixels"].over(background) - small, scale, "bicubic").detach()
            losses["sr_loss"] = config.sr_weight * masked_loss(
                image, target.pixels, background, config.ssim_lambda, target.weights.float()
            )
        if X.get("opa"):
            losses["opa"] = X["opa"] * model.gauss_params["opacities"].sigmoid().mean()
        if X.get("sh"):
            losses["sh"] = X["sh"] * model.gauss_params["features_rest"].square().mean()
        if X.get("iso"):
            losses["iso"] = X["iso"] * model.gauss_params["scales"].var(1).mean()
        return {}, losses | model.regularizers(), {"gaussian_count": model.num_points}

    def _after_step(self, step: int) -> None:
        model, config, stage = self.model, self.model.config, self._schedule(step)
        done = step + 1 - stage.start
        if done > stage.scaled(config.stop_split_at):
            return
        model.densifier.observe(*self._last)
        views = len(self.datamanager.train_views)
        interval = max(stage.scaled(config.refine_every), min(config.refine_every, max(views, X.get("floor", 50))))
        reset_every = interval * config.reset_alpha_every
        if done % interval or done <= stage.scaled(config.warmup_length):
            return
        if done < reset_every or done % reset_every >= views + interval:
            by_screen, has_reset = done < stage.scaled(config.stop_screen_size_at), done > reset_every
            rule = Refinement(
                grow_gradient=config.densify_grad_thresh * (X.get("hr_thresh", 1) if step >= self._boundary else 1),
                split_size=config.densify_size_thresh,
                split_screen_size=config.split_screen_size if by_screen else math.inf,
                cull_opacity=config.cull_alpha_thresh,
                cull_size=config.cull_scale_thresh if has_reset else math.inf,
                cull_screen_size=config.cull_screen_size if by_screen and has_reset else math.inf,
                budget=config.max_gaussians,
            )
            model.densifier.refine(model.gauss_params, self._optimizers, rule)
            self._update_smoothing()
        if done % reset_every == 0:
            ops.reset_opa(model.gauss_params, self._optimizers, {}, 2 * config.cull_alpha_thresh)

    def score_held_out(self, index: int) -> tuple[dict[str, float], dict[str, Tensor]]:
        """`scale` says at what size: 1 means at the input's, as no larger original exists."""
        metrics, images = super().score_held_out(index)
        scale = metrics["width"] / self.datamanager.capture.held_out[index].size[0]
        return metrics | {"scale": scale, "at_input_size": float(scale == 1)}, images
