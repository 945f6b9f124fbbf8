"""The pipeline: trains the backbone, and keeps the stored scene in step with it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
import tyro
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation
from nerfstudio.utils import comms
from torch.nn.parallel import DistributedDataParallel

from rosplat_ns.data.captures import scene_of
from rosplat_ns.data.sample import Sample
from rosplat_ns.data.scene import Sizing
from rosplat_ns.data.stream import OneScene, SampleStream, Source
from rosplat_ns.datamanager import RoSplatDataManager, RoSplatDataManagerConfig
from rosplat_ns.model import RoSplatModel, RoSplatModelConfig
from rosplat_ns.prediction import ScenePredictor
from rosplat_ns.training.evaluation import score_scenes
from rosplat_ns.training.safeguard import Safeguard
from rosplat_ns.training.step import SampleLoss, batch_losses
from rosplat_ns.viewer_controls import PredictionControls
from splat_core.cache import preload
from splat_core.errors import UserError, exit_on_user_error
from splat_core.host.course import Course, Job
from splat_core.host.forecast import announce
from splat_core.host.pipeline import SplatPipeline, SplatPipelineConfig
from splat_core.photometric.metrics import psnr
from splat_core.photometric.perceptual import load_lpips

GPU_WORKERS = 4
MOST_REASONS_SHOWN = 20


@dataclass
class RoSplatPipelineConfig(SplatPipelineConfig):
    has_network: ClassVar[bool] = True

    _target: type = field(default_factory=lambda: RoSplatPipeline)
    datamanager: RoSplatDataManagerConfig = field(default_factory=RoSplatDataManagerConfig)
    model: RoSplatModelConfig = field(default_factory=RoSplatModelConfig)
    keep_better: bool = True
    """On a single capture, set up to 4 training photos aside, and go back to the starting weights if the trained ones
    render them worse."""
    chosen_views: tyro.conf.Suppress[int | None] = None
    """What an automatic inputs.views came to. It is stored, since finding it again would read the photos."""

    def resolve(self, device: torch.device, world_size: int) -> None:
        super().resolve(device, world_size)
        self.datamanager.check()
        self.model.backbone = self.model.backbone.resolved()
        chunks = self.datamanager.chunks
        chunks.evaluation_index = chunks.evaluation_index and chunks.evaluation_index.resolve()


@dataclass(frozen=True)
class _Training:
    """Kept in a plain record, so that the wrapped backbone is not saved a second time."""

    module: SampleLoss | DistributedDataParallel
    samples: Iterator[Sample]
    safeguard: Safeguard | None
    total_steps: int


class RoSplatPipeline(SplatPipeline):
    config: RoSplatPipelineConfig
    datamanager: RoSplatDataManager
    model: RoSplatModel

    def __init__(self, config: RoSplatPipelineConfig, device: str, grad_scaler: Any = None, **kwargs: Any) -> None:
        if torch.device(device).index is not None:
            torch.cuda.set_device(device)  # NCCL and gsplat work on the current device.
        super().__init__(config, device, **kwargs)
        self._scaler = grad_scaler or torch.amp.GradScaler(enabled=False)
        self._has_weights = self._scene_is_stale = False
        self._skipped = Counter[str]()
        manager, inputs = self.datamanager, config.model.inputs
        sizing = Sizing(inputs, self.model.backbone.size_multiple)
        if manager.collection is not None:
            manager.collection.sizing = sizing
        self.scene = scene_of(manager.capture, sizing, manager.cache)
        mode = config.model.normalization.mode
        self.rosplat = PredictionControls(self._covering_count(), self.scene.most_views, mode, self._preview)

    def _covering_count(self) -> int:
        config = self.config
        if config.model.inputs.views is not None:
            return config.model.inputs.views
        config.chosen_views = config.chosen_views or self.scene.covering_count()
        return min(config.chosen_views, self.scene.most_views)

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        super().load_pipeline(loaded_state, step)
        self._has_weights = True

    def course_for(self, job: Job) -> Course:
        if not self._has_weights:
            self.model.load_pretrained()
        self._has_weights = self._scene_is_stale = True
        if comms.is_main_process():
            self.refresh_scene()
        if steps := range(job.first_step, job.total_steps):
            self._training = self._prepare(steps)
        return Course(job)

    def _prepare(self, steps: range) -> _Training:
        config, model, scene = self.config.datamanager, self.model, self.scene
        source: Source | None = self.datamanager.collection
        safeguard, workers = None, 0
        if source is None:
            preload(scene.pixels, range(len(scene.frames)))  # A damaged file is found now, not halfway through.
            if self.config.keep_better and len(scene.frames) > 3:
                safeguard = Safeguard(model, scene, self._covering_count(), resumed=steps.start > 0)
            source = OneScene(scene, safeguard.trained if safeguard else range(len(scene.frames)))
        elif not source.groups:
            raise UserError(f"{config.data} has no training chunks. To only evaluate, use --max-num-iterations 0.")
        else:
            usual = GPU_WORKERS if self.device.type == "cuda" else 0
            workers = usual if config.sampling.workers is None else config.sampling.workers
        if model.config.loss.lpips_weight:
            load_lpips(self.device)
        module = SampleLoss(model.backbone, model.config.normalization, model.config.loss, model.config.backdrop)
        stream = SampleStream(source, config.sampling, config.train_cameras_sampling_seed, self.world_size)
        return _Training(
            DistributedDataParallel(module, find_unused_parameters=True) if self.world_size > 1 else module,
            stream.read(steps, comms.get_rank(), workers),
            safeguard,
            steps.stop,
        )

    def get_train_loss_dict(self, step: int) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        with torch.autocast(self.device.type, enabled=False):  # Choosing views needs exact poses.
            drawn = itertools.islice(self._training.samples, self.config.datamanager.sampling.batch_size)
            samples = [sample.to(self.device) for sample in drawn]
        for reason in (reason for sample in samples for reason in sample.skipped):
            if reason not in self._skipped and len(self._skipped) < MOST_REASONS_SHOWN:
                announce(f"Skipping a sample. {reason}")
            self._skipped[reason] += 1
        losses = batch_losses(self._training.module, samples, self.model.training_background(), self._scaler)
        self._scene_is_stale = True
        metrics = {"psnr": -10 * losses.mse.detach().log10(), "input_views": len(samples[0].inputs.images)}
        metrics["skipped_samples"] = self._skipped.total()
        return {}, {"render_loss": losses.render, "surface_loss": losses.surface}, metrics

    def get_training_callbacks(self, training_callback_attributes: Any) -> list[TrainingCallback]:
        return [TrainingCallback([TrainingCallbackLocation.AFTER_TRAIN_ITERATION], self._after_step)]

    def _after_step(self, step: int) -> None:
        training = self._training
        if step + 1 == training.total_steps and training.safeguard and comms.is_main_process():
            training.safeguard.keep_the_better()
        if step + 1 == training.total_steps and self._skipped:
            announce(f"{self._skipped.total()} unusable samples were skipped.")

    def refresh_scene(self) -> None:
        """Predict the stored scene if the weights have changed since it was made. Loading never makes it stale."""
        if self._scene_is_stale:
            with self.model.predicting():
                scene, _ = self._predictor().whole(self._covering_count())
            self.model.set_scene(self.model.as_stored(scene))
            self._scene_is_stale = False
            self.rosplat.show_again()

    def _predictor(self) -> ScenePredictor:
        """A run on many scenes is about its backbone, so no fit may flatter that."""
        config = self.config.model
        fits = config.fit_photos and self.datamanager.collection is None
        return ScenePredictor(self.model.backbone, self.scene, self.device, config.normalization, config.backdrop, fits)

    def before_save(self) -> None:
        self.refresh_scene()

    def _preview(self, views: int, mode: Any) -> None:
        if not self._has_weights:
            raise UserError("The backbone is still loading.")
        if (views, mode) == self.rosplat.initial:
            self.model.preview = None
        else:
            normalization = replace(self.config.model.normalization, mode=mode)
            predictor = replace(self._predictor(), normalization=normalization)
            with self.model.predicting():
                self.model.preview = self.model.as_stored(predictor.from_only(self.scene.covering_indices(views)))

    def score_held_out(self, index: int) -> tuple[dict[str, float], dict[str, torch.Tensor]]:
        self.refresh_scene()
        model = self.model
        camera, batch = self.datamanager.eval_item(index)
        view, truth = model.view_of(camera), batch["pixels"]
        metrics, images = super().score_held_out(index)
        try:
            with model.predicting():
                nearby = model.as_stored(self._predictor().near(view, self.scene.nearest_count()))
        except UserError as error:  # As where a video's camera rests. One such view must not end a run.
            print(f"psnr_nearest takes the stored scene for held-out photo {index}. {error}")
            nearby = model.stored_scene()
        image = model.draw(nearby, view)["rgb"]
        metrics["psnr_nearest"] = psnr(image, truth.over(model.shown_background()), truth.mask).item()
        return metrics, images | {"nearest": image}

    @exit_on_user_error()
    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, float]:
        metrics = super().get_average_eval_image_metrics(step, output_path, get_std)
        if (collection := self.datamanager.collection) is None:
            return metrics
        limit = None if step is None else self.config.datamanager.scenes_per_evaluation
        return metrics | score_scenes(self.model, collection, collection.held_out[:limit])
