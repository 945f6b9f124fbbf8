"""One method on one capture with one seed: training it, and scoring what it renders."""

import contextlib
import copy
import json
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.utils import save_image

from splat_core.files.atomic import atomic_write
from splat_core.images.resampling import resize, size_of
from splatsure_ns.method import splatsure
from splatsure_ns.pipeline import SplatsurePipeline

FACTOR = 4
ENLARGED = "3DGS enlarged"
"""Not trained: the 3DGS model, rendered at the photos' size and enlarged bicubically."""


@dataclass(frozen=True)
class Trial:
    capture: Path
    method: str
    seed: int
    output: Path
    steps: int
    upsampler: str = "builtin"
    model_options: dict[str, Any] = field(default_factory=dict)
    max_gaussians: int = 50_000
    lpips: bool = True
    cold_cache: bool = False

    def folder(self, method: str | None = None) -> Path:
        name = "".join(letter if letter.isalnum() else "-" for letter in method or self.method)
        return self.output / self.capture.name / name / f"seed-{self.seed}"

    def matches(self, result: dict[str, Any]) -> bool:
        return (result["steps"], result["budget"]) == (self.steps, self.max_gaussians)

    def result(self, method: str | None = None) -> dict[str, Any] | None:
        path = self.folder(method) / "result.json"
        return json.loads(path.read_text()) if path.exists() else None


def _train(trial: Trial) -> SplatsurePipeline:
    """An interrupted trial goes on from its last checkpoint."""
    config = copy.deepcopy(splatsure.config)
    config.data, config.output_dir, config.max_num_iterations = trial.capture, trial.folder(), trial.steps
    config.experiment_name, config.timestamp, config.vis = "run", "0", "tensorboard"
    config.steps_per_eval_image, config.logging.local_writer.enable = 0, False
    pipeline = config.pipeline
    pipeline.datamanager.dataparser.downscale_factor = FACTOR
    pipeline.datamanager.train_cameras_sampling_seed += trial.seed
    pipeline.upsampler.name = trial.upsampler
    pipeline.upsampler.cache_dir = (trial.folder() if trial.cold_cache else trial.output) / "cache"
    vars(pipeline.model).update(trial.model_options, max_gaussians=trial.max_gaussians, lpips_metric=trial.lpips)
    pipeline.upsampler.selective = pipeline.model.recipe == "default"
    config.save_config()
    torch.manual_seed(trial.seed)
    trainer = config.setup()
    trainer.setup()
    trainer.train()
    return trainer.pipeline.eval()


@torch.no_grad()
def _score(pipeline: SplatsurePipeline, folder: Path, enlarged: bool) -> dict[str, Any]:
    """Also leaves paired folders, for metrics of other kinds."""
    model, frames, scores = pipeline.model, pipeline.datamanager.capture.held_out, []
    for index, frame in enumerate(frames):
        camera, batch = pipeline.datamanager.eval_item(index)
        outputs = model.get_outputs_for_camera(camera)
        if enlarged:
            small = model.draw(model.scene(), frame.view().to(model.device))["rgb"]
            outputs["rgb"] = resize(small, size_of(outputs["rgb"]), "sharp-bicubic").clamp(0, 1)
        metrics, images = model.get_image_metrics_and_images(outputs, batch)
        scores.append(metrics)
        for name, image in zip(("truth", "renders"), images["img"].chunk(2, dim=1), strict=True):
            with atomic_write(folder / name / f"{index:03d}.png") as file:
                save_image(image.permute(2, 0, 1), file, "png")
    means = {name: float(np.mean([metrics[name] for metrics in scores])) for name in scores[0]}
    return means | {"input_size": frames[0].size, "held_out": len(frames), "train": model.num_train_data}


def weight_maps(folder: Path) -> list[Path]:
    return sorted(folder.glob("run/splatsure/0/weight_maps/*.png"))


def run_trial(trial: Trial) -> None:
    if trial.result():
        return
    trial.folder().mkdir(parents=True, exist_ok=True)
    with (
        (trial.folder() / "log.txt").open("a") as log,
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
    ):
        resumed, start, cpu_start = any(trial.folder().rglob("*.ckpt")), time.perf_counter(), time.process_time()
        pipeline = _train(trial)
        common = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
    common = dict.fromkeys(common) if resumed else common  # Part of the time is lost.
    maps = [np.mean(Image.open(path)) / 255 for path in weight_maps(trial.folder())]
    common |= {
        "capture": trial.capture.name,
        "seed": trial.seed,
        "steps": trial.steps,
        "budget": trial.max_gaussians,
        "mean_weight": np.mean(maps or 0),
    }
    for method in [ENLARGED] * (trial.method == "3DGS") + [trial.method]:
        result = common | {"method": method} | _score(pipeline, trial.folder(method), method == ENLARGED)
        with atomic_write(trial.folder(method) / "result.json") as file:
            file.write(json.dumps(result, indent=1).encode())
    print(f"{trial.capture.name}, {trial.method}, seed {trial.seed}: {result['psnr']:.2f} dB", flush=True)
