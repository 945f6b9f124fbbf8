"""Times everything that a user waits for, through the real commands, with peak memory."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import tyro

from scripts.benchmarks import train_step
from scripts.benchmarks.commands import Finished, run
from splat_core.host.capture import default_parser, load_capture

# Timed from within: whole start-ups scatter by more than the plugin adds.
_REGISTER = """
import time, tyro, nerfstudio.plugins.registry as registry
discover, registry.discover_methods = registry.discover_methods, lambda: ({}, {})
import nerfstudio.scripts.train
start = time.perf_counter()
tyro.extras.subcommand_type_from_defaults(*discover())
print(time.perf_counter() - start)
"""


def _show(what: str, seconds: float, gigabytes: float | None = None) -> None:
    print(f"{what:<58}{seconds:9.3f} s" + (f"{gigabytes:7.2f} GB" if gigabytes else ""), flush=True)


def _timed(what: str, *words: object, **environment: str) -> Finished:
    finished = run(*words, **environment)
    _show(what, finished.seconds, finished.peak_gigabytes)
    return finished


def _best_of(count: int, work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(count))


def start_up(scratch: Path) -> None:
    _timed("ns-train --help", "ns-train", "--help")
    _show("  the plugin's part", min(float(run("python", "-c", _REGISTER).lines[-1][1]) for _ in range(3)))
    print(
        run("python", "-m", "scripts.benchmarks.kernels", "compile", NUMBA_CACHE_DIR=str(scratch)).lines[-1][1], end=""
    )


def _viewer_frames(config: Path) -> None:
    """What the viewer's render thread does for a frame: draw it, and encode the colour and the depth."""
    import imageio.v3 as imageio
    from nerfstudio.utils.eval_utils import eval_setup

    pipeline = eval_setup(config)[1]
    cameras = pipeline.datamanager.eval_dataset.cameras.to(pipeline.device)
    cameras.rescale_output_resolution(512 / max(cameras.width.max(), cameras.height.max()).item())

    def frames() -> None:
        for index in range(len(cameras)):
            outputs = pipeline.model.get_outputs_for_camera(cameras[index : index + 1])
            imageio.imwrite("<bytes>", (outputs["rgb"] * 255).byte().cpu().numpy(), extension=".jpeg")
            outputs["depth"].cpu()

    _show(f"  viewer frame at 512 px, {pipeline.model.num_points} Gaussians", _best_of(5, frames) / len(cameras))


def after_training(config: Path, capture: Path, scratch: Path) -> None:
    load = ["--load-config", config]
    _timed("  ns-eval", "ns-eval", *load, "--output-path", scratch / "results.json")
    print("    " + json.dumps(json.loads((scratch / "results.json").read_text())["results"]))
    _timed("  ns-render dataset", "ns-render", "dataset", *load, "--output-path", scratch / "renders")
    pose = torch.cat([load_capture(default_parser(capture)).train[0].camera_to_world, torch.eye(4)[3:]])
    cameras = [{"camera_to_world": pose.flatten().tolist(), "fov": 40}] * 10
    path = scratch / "path.json"
    path.write_text(json.dumps({"render_width": 3840, "render_height": 2160, "seconds": 1, "camera_path": cameras}))
    video = ["--camera-path-filename", path, "--output-path", scratch / "path.mp4"]
    _timed("  ns-render camera-path, 10 frames at 3840x2160", "ns-render", "camera-path", *load, *video)
    _timed("  ns-export gaussian-splat", "ns-export", "gaussian-splat", *load, "--output-dir", scratch)
    _viewer_frames(config)


def whole_runs(capture: Path, scratch: Path, steps: int) -> None:
    common = ["--data", capture, "--output-dir", scratch, "--experiment-name", "run", "--timestamp", "0"]
    options = ["--max-num-iterations", steps, "--pipeline.upsampler.name", "builtin"]
    options += ["--pipeline.upsampler.cache-dir", scratch, "nerfstudio-data", "--downscale-factor", 4]
    finished = _timed(
        f"ns-train splatsure, {steps} steps on {capture.name}", "ns-train", "splatsure", *common, *options
    )
    marks = {
        "start-up": "held-out photos",
        "loading and seeding": r"^0 \(",
        "LR stage": "Scoring",
        "scoring, readying the upsampler, weight maps": "Mean SR weight",
        "upsampling": "Training at",
        "HR stage": "Training Finished",
    }
    times = [finished.time_of(pattern) for pattern in marks.values()]
    for what, start, stop in zip(marks, [0, *times], times, strict=False):
        _show(f"  {what}", stop - start)
    after_training(scratch / "run" / "splatsure" / "0" / "config.yml", capture, scratch)
    _timed("ns-train rosplat, prediction only", "ns-train", "rosplat", *common, "--max-num-iterations", 0)
    after_training(scratch / "run" / "rosplat" / "0" / "config.yml", capture, scratch)


def prediction(scratch: Path) -> None:
    capture = train_step.generated_capture(scratch / "eight", 448, 256, 5000, views=8)
    code = "from time import time; from rosplat_ns.predict_command import main; t = time(); main(); print(time() - t)"
    finished = run("python", "-c", code, capture, "--output", scratch / "scene.ply", "--inputs.views", 8)
    _show("rosplat-predict, 8 views at 256x448, after imports", float(finished.lines[-1][1]), finished.peak_gigabytes)


def main(
    capture: Path,
    opensplat: Path | None = None,
    steps: int = 3000,
    parts: tuple[str, ...] = ("start", "runs", "predict", "kernels", "step"),
) -> None:
    """Args:
    capture: A capture in nerfstudio's format, with images_4.
    opensplat: The path of OpenSplat's binary, to compare a training step with.
    steps: The length of the timed splatsure run.
    parts: Which parts to run.
    """
    with TemporaryDirectory() as name:
        scratch = Path(name)
        if "start" in parts:
            start_up(scratch)
        if "runs" in parts:
            whole_runs(capture.resolve(), scratch, steps)
        if "predict" in parts:
            prediction(scratch)
    for part in ("million", "compositing", "scaling") if "kernels" in parts else ():
        print("".join(line for _, line in run("python", "-m", "scripts.benchmarks.kernels", part).lines), end="")
    if "step" in parts:
        train_step.main(capture, sh_degree=0, opensplat=opensplat, splatfacto=torch.cuda.is_available())
        train_step.main(opensplat=opensplat, splatfacto=torch.cuda.is_available())


if __name__ == "__main__":
    tyro.cli(main)
