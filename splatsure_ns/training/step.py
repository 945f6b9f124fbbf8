"""What one training step does on the device. Whatever differs from step to step is in its `Plan` or its `Visit`."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.capture.pixels import Pixels
from splat_core.images.resampling import size_of
from splat_core.kernels.backends import backend_of
from splat_core.render import Rendering, RenderOptions, render
from splat_core.render.capacity import Capacity
from splat_core.render.learning import LearningScene
from splat_core.render.passes import Lesson
from splat_core.render.records import Footprints
from splat_core.view import View
from splatsure_ns.photos.photo_model import PhotoIndex
from splatsure_ns.selective.loss import SrTarget, masked_loss
from splatsure_ns.training.adam import GROUPS, OwnAdam, is_plain_adam
from splatsure_ns.training.clearance import keep_off_camera
from splatsure_ns.training.photo_fitting import PhotoFitting
from splatsure_ns.training.surface_prior import Draw, SurfacePrior

if TYPE_CHECKING:
    from splat_core.host.course import Job
    from splatsure_ns.config import SplatsurePipelineConfig
    from splatsure_ns.model import SplatsureModel

POSES = "camera_opt"
Losses = dict[str, Tensor]


@dataclass(frozen=True)
class Plan:
    """The choices that decide which operations run."""

    high_resolution: bool
    scale: int
    sh_degree: int
    observes: bool
    """Whether densification's statistics are gathered."""
    looks_off_photo: bool
    limits_scale_ratio: bool
    shrink: int = 1
    """How many times smaller than its own size the photo is taken."""

    @property
    def groups(self) -> tuple[str, ...]:
        """The Gaussians' parameters that are in use."""
        return GROUPS if self.sh_degree else GROUPS[:-1]


@dataclass(frozen=True)
class Visit:
    """The values that they run on."""

    index: PhotoIndex
    view: View
    photo: Pixels
    target: SrTarget | None
    settings: Float[Tensor, "groups 5"] | None
    """For `OwnAdam`: the plan's groups, then the poses if the step is taken `whole`."""


def why_not_fused(config: SplatsurePipelineConfig, model: SplatsureModel, job: Job) -> str | None:
    reasons = {
        "--pipeline.fused-step is off": not config.fused_step,
        "gsplat renders": backend_of(model.device) == "gsplat",
        "the recipe smooths the Gaussians": model.recipe.smoothing,
        "gradients are logged, accumulated or clipped": job.reads_gradients,
        "an optimizer is not plain Adam": not all(map(is_plain_adam, job.optimizers.values())),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


class TrainingStep:
    def __init__(
        self, model: SplatsureModel, fitting: PhotoFitting, prior: SurfacePrior | None, adam: OwnAdam | None
    ) -> None:
        """With `adam`, the losses' backward pass updates the Gaussians. Without, it leaves them gradients."""
        self._model, self._fitting, self._prior, self.adam = model, fitting, prior, adam
        self._footprints: Footprints | None = None
        self.view: View
        """What the last step drew."""

    def losses(self, plan: Plan, visit: Visit, capacity: Capacity | None = None) -> Losses:
        model, config, index, photo = self._model, self._model.config, visit.index, visit.photo
        photo = photo.shrunk(plan.shrink)
        photo_view = model.posed(visit.view, index)
        photo_view = photo_view if plan.shrink == 1 else photo_view.resized(*size_of(photo.rgb))
        view = photo_view.resized(photo_view.width * plan.scale, photo_view.height * plan.scale)
        self.view = replace(view, world_to_camera=view.world_to_camera.detach())
        options = model.render_options() if plan.high_resolution else model.lr_render_options()
        options = replace(options, absgrad=bool(config.use_absgrad), depth=self._prior is not None, capacity=capacity)
        rendering, draw, log_scales = self._render(plan, visit, view, options)
        self._footprints = rendering.footprints if plan.observes else None

        background = model.training_background()
        image = model.through_grid(rendering.over(background), index)
        image = image.clamp(0, 1) if model.recipe.clamps_render else image
        photo_weight = 1 - config.sr_weight if plan.scale > 1 else 1.0
        losses = {"lr_loss": photo_weight * self._fitting.loss(image, photo, index, background, plan.shrink > 1)}
        if (target := visit.target) is not None:
            upscaled, mask = model.photos.neutral(target.pixels, index, background), target.pixels.mask
            sr_loss = masked_loss(image, upscaled, mask, config.ssim_lambda or 0.0, target.weights.float())
            losses["sr_loss"] = config.sr_weight * sr_loss
        if self._prior is not None:
            prior = self._prior.in_photo(rendering, photo)
            if plan.looks_off_photo:
                opaque = photo.alpha is None and photo.mask is None and config.background_color == "random"
                off_options = replace(model.lr_render_options(), capacity=capacity)
                prior = prior + self._prior.off_photo(draw, photo_view, off_options, opaque)
            losses["surface_prior"] = photo_weight * prior
        return losses | model.regularizers(log_scales if plan.limits_scale_ratio else None)

    def _render(
        self, plan: Plan, visit: Visit, view: View, options: RenderOptions
    ) -> tuple[Rendering, Draw, Float[Tensor, "n 3"]]:
        """Also how other losses reach the same Gaussians: by another render, or by their log scales."""
        model = self._model
        if self.adam is None or visit.settings is None:
            draw = functools.partial(render, model.scene(plan.sh_degree))
            return draw(view, options), draw, model.gauss_params["scales"]
        stored, firsts, seconds = self.adam.fields()
        statistics = model.densifier.statistics() if plan.observes else None
        lesson = Lesson(firsts, seconds, visit.settings[: len(plan.groups)], statistics)
        scene = LearningScene(stored, plan.sh_degree, lesson, view, options)
        return scene.rendering, scene.render, scene.log_scales

    def finish(self) -> None:
        """Once every parameter has been updated."""
        model = self._model
        self._fitting.hold_frame()
        if model.recipe.keeps_off_cameras:
            keep_off_camera(model.gauss_params["scales"], model.means, self.view)
        if self._footprints is not None:
            model.densifier.observe(self._footprints, self.view)
        self.forget()

    def forget(self) -> None:
        """Frees what a step leaves for `finish`."""
        self._footprints = None

    def state(self) -> list[Tensor]:
        """The tensors of a fused step that densification and a change of stage replace, the centres first."""
        assert self.adam is not None
        return [*(part for group in GROUPS for part in self.adam.tensors(group)), *self._model.densifier.statistics()]

    def whole(self, plan: Plan, visit: Visit, capacity: Capacity) -> tuple[Tensor, Losses]:
        """From the render to `finish`, with no help from the host's trainer. Gives the loss and its parts."""
        assert self.adam is not None and visit.settings is not None
        self._model.camera_optimizer.zero_grad()
        losses = self.losses(plan, visit, capacity)
        total = functools.reduce(torch.add, losses.values())
        total.backward()
        if len(visit.settings) > len(plan.groups):
            self.adam.step(POSES, visit.settings[-1])
        self.finish()
        return total.detach(), {name: loss.detach() for name, loss in losses.items()}
