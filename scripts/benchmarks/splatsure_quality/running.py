"""Training a trial, and scoring what it renders."""

import contextlib
import json
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from PIL import Image

from scripts.benchmarks.splatsure_quality.poor_input import FACTOR
from scripts.benchmarks.splatsure_quality.trials import Result, Trial
from splat_core.drawing.shown import Picture, ShownScene
from splat_core.files.json_files import write_json
from splat_core.images.files import write_png
from splat_core.images.resampling import resize
from splat_core.scoring.scores import ALIGNED, can_load_lpips, image_scores, score_view
from splat_core.view import View
from splatsure_ns.pipeline import SplatsurePipeline

PLAIN_3DGS = "3DGS"
_SHOWN_MAPS = 6


class _Enlarged(ShownScene):
    """Drawn at the photos' size and enlarged bicubically."""

    def draw(self, view: View) -> Picture:
        small = super().draw(view.resized(view.width // FACTOR, view.height // FACTOR))
        size = view.width, view.height
        alpha, depth = (resize(layer, size, "nearest") for layer in (small.alpha, small.depth))
        return Picture(resize(small.rgb, size, "sharp-bicubic").clamp(0, 1), alpha, depth)


def _train(trial: Trial) -> tuple[SplatsurePipeline, dict[str, Any]]:
    """With how it went. An interrupted trial goes on from its last checkpoint, and its time is then unknown."""
    config, start, cpu_start = trial.config(), time.perf_counter(), time.process_time()
    is_resumed, version = any(trial.folder.rglob("*.ckpt")), _version()
    config.save_config()
    torch.manual_seed(config.machine.seed)
    trainer = config.setup()
    trainer.setup()
    trainer.train()
    if not (path := trial.folder / "training.json").exists():
        times = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
        facts = {"steps": config.max_num_iterations, "budget": config.pipeline.model.max_gaussians}
        facts |= {"threads": torch.get_num_threads(), "version": version}
        write_json(path, facts | (dict.fromkeys(times) if is_resumed else times))
    return trainer.pipeline.eval(), json.loads(path.read_text())


def _version() -> str:
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True).stdout.strip()


def _score(pipeline: SplatsurePipeline, scene: ShownScene, folder: Path, lpips: bool) -> Result:
    """Also leaves paired folders, for metrics of other kinds."""
    frames, views = pipeline.datamanager.capture.held_out, []
    lpips = lpips and can_load_lpips(pipeline.device)
    for index, frame in enumerate(frames):
        view, truth = frame.view(FACTOR).to(pipeline.device), frame.read(FACTOR, frame.original).to(pipeline.device)
        # A recipe keeps its own background, unless that would show in the truth.
        shown = scene if truth.alpha is None else replace(scene, background=torch.zeros_like(scene.background))
        scored = score_view(shown, view, truth, with_lpips=False)
        # LPIPS is most of the time that scoring takes, so only the leading picture gets it.
        views.append(scored.scores | image_scores({ALIGNED: scored.aligned}, scored.truth, truth.mask, lpips))
        for kind, image in scored.pictures().items():
            write_png(folder / kind / f"{index:03d}.png", image)
    sizes = {"input_size": frames[0].size, "output_size": (view.width, view.height)}
    counts = {"held_out": len(frames), "train": pipeline.model.num_train_data, "gaussians": len(scene.gaussians)}
    return {name: fmean(scores[name] for scores in views) for name in views[0]} | sizes | counts | {"views": views}


def _keep_weight_maps(pipeline: SplatsurePipeline, folder: Path) -> float:
    """A few, each with its photo, unless they are even and so show nothing. Returns the mean of all."""
    paths = sorted(folder.glob("run/splatsure/0/weight_maps/*.png"))
    maps = [np.array(Image.open(path)) / 255 for path in paths]
    shown = len(maps) if pipeline.model.recipe.sr_weighting == "selective" else 0
    for index in range(0, shown, max(1, -(-len(maps) // _SHOWN_MAPS))):
        write_png(folder / "weights" / f"{index:05d}.png", torch.from_numpy(maps[index]))
        write_png(folder / "photos" / f"{index:05d}.png", pipeline.datamanager.train_pixels(index).rgb / 255)
    return fmean(weights.mean() for weights in maps) if maps else 0.0


def run_trial(trial: Trial) -> None:
    trial.folder.mkdir(parents=True, exist_ok=True)
    with (trial.folder / "log.txt").open("a") as log, contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
        pipeline, facts = _train(trial)
    facts["mean_weight"] = _keep_weight_maps(pipeline, trial.folder)
    scene = pipeline.model.shown(pipeline.model.scene())
    drawings = {"": scene} | ({"enlarged": _Enlarged(**vars(scene))} if trial.method == PLAIN_3DGS else {})
    results = [
        facts | {"drawing": name} | _score(pipeline, drawn, trial.folder / name, trial.lpips)
        for name, drawn in drawings.items()
    ]
    write_json(trial.folder / "results.json", results)
    scores = "{aligned_psnr:.2f} dB aligned, {psnr:.2f} raw".format(**results[0])
    print(f"{trial.capture.name}, {trial.input}, {trial.method}, seed {trial.seed}: {scores}", flush=True)
