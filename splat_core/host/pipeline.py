"""The pipeline that both methods build on: evaluation, strict loading, and the trainer's hooks."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from nerfstudio.pipelines.base_pipeline import Pipeline, VanillaPipeline, VanillaPipelineConfig
from torchvision.utils import save_image

from splat_core.device.choice import announced_device
from splat_core.errors import UserError, exit_on_user_error
from splat_core.host.course import Course, Job, Length
from splat_core.host.datamanager import SplatDataManager, SplatDataManagerConfig
from splat_core.host.model import SplatModel, SplatModelConfig
from splat_core.host.viewer import OpenAtFirstPhoto
from splat_core.scoring.alignment import raw_and_aligned


@dataclass
class SplatPipelineConfig(VanillaPipelineConfig):
    has_network: ClassVar[bool] = False
    """Whether a step runs one, which mixed precision can speed up."""

    _target: type = field(default_factory=lambda: SplatPipeline)
    datamanager: SplatDataManagerConfig = field(default_factory=SplatDataManagerConfig)
    model: SplatModelConfig = field(default_factory=SplatModelConfig)

    def length_follows_capture(self) -> bool:
        """Whether the default number of steps is the pipeline's to plan, and so waits for the photos."""
        return False

    def scenes_trained(self) -> int:
        """From the start, one after the other. By default each gets the steps of a whole run."""
        return 1

    def resolve(self, device: torch.device, world_size: int) -> None:
        """Before config.yml is written: settle open choices and refuse bad ones. May run more than once."""
        self.model.check()


class SplatPipeline(VanillaPipeline):
    config: SplatPipelineConfig
    datamanager: SplatDataManager
    model: SplatModel

    @exit_on_user_error()
    def __init__(
        self,
        config: SplatPipelineConfig,
        device: str,
        test_mode: Literal["test", "val", "inference"] = "val",
        world_size: int = 1,
        local_rank: int = 0,
        grad_scaler: Any = None,
    ) -> None:
        # The parent's constructor would wrap the whole model in DDP, which Gaussians that change in number break.
        Pipeline.__init__(self)
        if test_mode != "val":  # The trainer has chosen already.
            device = str(announced_device(device))
        self.config, self.test_mode, self.world_size = config, test_mode, world_size
        self.datamanager = config.datamanager.setup(
            device=device, test_mode=test_mode, world_size=world_size, local_rank=local_rank
        )
        # Only the viewer's thumbnails read these images; `ns-render dataset` builds a data manager of its own.
        self.datamanager.train_dataset.image_scale = 1
        capture = self.datamanager.capture
        self.first_camera = OpenAtFirstPhoto(capture)
        self.settle_options()
        trained_on = len(capture.record.split["train"])  # Some may be gone from the capture by now.
        self._model = config.model.setup(scene_box=capture.parsed.scene_box, num_train_data=trained_on).to(device)

    def settle_options(self) -> None:
        """Those of the model that depend on the capture, before it is built."""

    def planned_length(self, asked: Length) -> Length:
        """Once the capture has been read. Its steps are open only where the config says that they follow it."""
        return asked

    def course_for(self, job: Job) -> Course:
        """After any checkpoint is loaded and before the first step. Never called for viewing, rendering or export."""
        raise NotImplementedError

    def before_save(self) -> None:
        """Bring the model's stored scene up to date."""

    def train(self, mode: bool = True) -> SplatPipeline:
        """Called on every step, so it skips the walk through all modules when nothing changes."""
        return self if self.training == self.model.training == mode else super().train(mode)

    @exit_on_user_error()
    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        self.model.load_state_dict({key.removeprefix("_model."): value for key, value in loaded_state.items()})
        self.model.update_to_step(step)

    def score_held_out(self, index: int) -> tuple[dict[str, float], dict[str, torch.Tensor]]:
        """The metrics of one held-out view, and pictures to log. Aligned ones would slow training, and wait."""
        model = self.model
        camera, batch = self.datamanager.eval_item(index)
        scene, view, photo = model.shown(model.stored_scene()), model.view_of(camera), batch["pixels"]
        if self.training:
            outputs = {"rgb": scene.draw(view).rgb}
        else:
            raw, aligned = raw_and_aligned(scene, view, photo.over(scene.background), photo.mask)
            outputs = {"rgb": raw, "aligned": aligned}
        return model.get_image_metrics_and_images(outputs, batch)

    @exit_on_user_error()
    @torch.no_grad()
    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, float]:
        if not self.datamanager.capture.held_out:
            raise UserError(f"{self.datamanager.config.data} has no held-out photo to evaluate against.")
        self.datamanager.check_photos()
        scores = []
        for index in range(len(self.datamanager.capture.held_out)):
            metrics, images = self.score_held_out(index)
            scores.append(metrics)
            for name, image in images.items() if output_path else ():
                save_image(image.permute(2, 0, 1), f"{output_path}/eval_{name}_{index:04d}.png")
        summary = {}
        for name in scores[0]:
            values = torch.tensor([metrics[name] for metrics in scores], dtype=torch.double)
            summary[name] = values.mean().item()
            if get_std and ("psnr" in name or "ssim" in name or "lpips" in name):
                summary[f"{name}_std"] = values.std(correction=min(1, len(values) - 1)).item()
        return summary

    @torch.no_grad()
    def get_eval_image_metrics_and_images(self, step: int) -> tuple[dict[str, float], dict[str, torch.Tensor]]:
        metrics, images = self.score_held_out(self.datamanager.next_held_out_index())
        return metrics | {"num_rays": metrics["width"] * metrics["height"]}, images
