"""For whoever has a GPU: runs the CUDA tests, scores the default recipe, and times our steps beside splatfacto's.

It is meant to take under 8 minutes, and says how long it took. Nothing else should use the GPU meanwhile.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import tyro

from scripts.benchmarks.commands import flags, run
from scripts.benchmarks.train_step import generated_capture, nerfstudio_step
from splat_core.kernels.backends import VARIABLE

_CHECK = "from splat_core.device.choice import usable_device; usable_device()"
_MOST_TEST_PROCESSES = 6
_SMALL_GOAL, _LARGE_GOAL = 10, 5  # Times splatfacto's speed.


def _succeeds(what: str, work: Callable[[], object]) -> bool:
    """One part's failure should not cost the others' results."""
    try:
        work()
    except SystemExit as failure:
        print(f"{what}: {failure}", flush=True)
        return False
    return True


def _compile_gsplat() -> bool:
    return _succeeds("No splatfacto or gsplat tests", lambda: run("python", "-c", _CHECK, **{VARIABLE: "gsplat"}))


def _tests_pass(selection: str, processes: int) -> bool:
    words = [
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--disable-warnings",
        "-k",
        selection,
        "--numprocesses",
        str(processes),
    ]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run([sys.executable, *words], env=environment, cwd=Path(__file__).parents[2]).returncode == 0


def _time_steps(label: str, capture: Path, steps: int, goal: int, with_splatfacto: bool) -> None:
    seconds: dict[str, float] = {}

    def time_splatfacto() -> None:
        seconds["theirs"] = nerfstudio_step("splatfacto", capture, 3, steps)[0]
        print(f"{label}, splatfacto: {1e3 * seconds['theirs']:.2f} ms a step", flush=True)

    theirs = with_splatfacto and _succeeds("No splatfacto", time_splatfacto) and seconds["theirs"]
    for name, recipe in [("plain step", "srgs"), ("default recipe", "default")]:
        ours = nerfstudio_step("splatsure", capture, 3, steps, recipe)[0]
        ratio = f", {theirs / ours:.1f}x splatfacto's speed (goal: {goal}x)" if theirs else ""
        print(f"{label}, our {name}: {1e3 * ours:.2f} ms a step{ratio}", flush=True)


def _score_default(capture: Path, scratch: Path, steps: int | None) -> None:
    """With the CPU's upsampler and its limit on Gaussians, so that the score can be set beside a CPU's."""
    words = ["--data", capture, "--output-dir", scratch, "--experiment-name", "run", "--timestamp", 0]
    words += ["--vis", "tensorboard", *(["--max-num-iterations", steps] if steps else [])]
    words += flags("pipeline.upsampler", name="builtin", cache_dir=scratch)
    words += flags("pipeline.model", max_gaussians=200_000, lpips_metric=False)
    run("ns-train", "splatsure", *words, "nerfstudio-data", "--downscale-factor", 4)
    run("ns-eval", "--load-config", scratch / "run/splatsure/0/config.yml", "--output-path", scratch / "scores.json")
    scores = json.loads((scratch / "scores.json").read_text())["results"]
    print(f"{capture.name}, a whole default run: {scores['aligned_psnr']:.2f} dB aligned, {scores['psnr']:.2f} dB raw")


def main(capture: Path | None = None, rehearse: bool = False, tests: bool = True) -> None:
    """Args:
    capture: A small nerfstudio capture with images_4, such as fox. If None, one of fox's size is generated.
    rehearse: Go through everything but splatfacto at a tiny size, which needs no GPU.
    tests: Whether to run the CUDA tests.
    """
    if not (rehearse or torch.cuda.is_available()):
        raise SystemExit("torch sees no GPU. --rehearse tries this script without one.")
    began, processes = time.perf_counter(), min(_MOST_TEST_PROCESSES, max(1, (os.cpu_count() or 1) // 2))
    # Stated, so that the tests use the same build of gsplat as the runs.
    os.environ.setdefault("TORCH_EXTENSIONS_DIR", str(Path.home() / ".cache/torch_extensions"))
    small_shape, large_shape = ((64, 48, 300), (96, 64, 1000)) if rehearse else ((360, 640, 7700), (1920, 1080, 10**6))
    if not rehearse:
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    with TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        scratch = Path(name)
        # These need only the CPU, so they go on until the timings begin.
        gsplat = pool.submit(lambda: not rehearse and _compile_gsplat())
        small = pool.submit(
            lambda: capture.resolve() if capture else generated_capture(scratch / "sample", *small_shape)
        )
        large = pool.submit(generated_capture, scratch / "large", *large_shape, views=5)
        outcomes = [not tests or _tests_pass("cuda and not gsplat", processes)]
        small_capture, whole_steps = small.result(), 20 if rehearse else None
        outcomes.append(_succeeds("Failed", lambda: _score_default(small_capture, scratch, whole_steps)))
        if gsplat.result() and tests:
            outcomes.append(_tests_pass("cuda and gsplat", processes))
        large_capture = large.result()

        label = f"{large_shape[2]:,} Gaussians at {large_shape[0]}x{large_shape[1]}"
        small_steps, large_steps = (10, 10) if rehearse else (300, 150)
        parts = [
            lambda: _time_steps(small_capture.name, small_capture, small_steps, _SMALL_GOAL, gsplat.result()),
            lambda: _time_steps(label, large_capture, large_steps, _LARGE_GOAL, gsplat.result()),
        ]
        outcomes += [_succeeds("Failed", part) for part in parts]
    print(f"{'All passed' if all(outcomes) else 'SOMETHING FAILED'}, in {time.perf_counter() - began:.0f} s.")
    raise SystemExit(not all(outcomes))


if __name__ == "__main__":
    tyro.cli(main)
