"""Times a whole training step through the real commands, beside OpenSplat and stock splatfacto.

All train on the same photos at full size, from the same points, with one SH degree and no densification.
Our plain step is an HR step of the SRGS recipe: the LR loss, and the SR loss on every pixel. The default recipe's adds
the poses, the exposures, the blur and the surface prior, whose second render begins after 100 steps.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tyro

from scripts.benchmarks.commands import Finished, flags, run
from splat_core.capture.points import read_points, write_points
from splat_core.scenes.sample import write_sample_capture


def generated_capture(folder: Path, width: int, height: int, gaussians: int, views: int = 9) -> Path:
    """The sample scene, with as many points as asked for scattered on its surfaces."""
    write_sample_capture(folder, views, width, height)
    path = folder / json.loads((folder / "transforms.json").read_text())["ply_file_path"]
    positions, colors = read_points(path)
    random = np.random.default_rng(0)
    chosen = random.integers(len(positions), size=gaussians)
    positions = positions[chosen] + random.normal(scale=0.005 * positions.std(), size=(gaussians, 3))
    write_points(path, (positions, colors[chosen]))
    return folder


def _per_step(finished: Finished, pattern: str, first: int, last: int) -> float:
    return (finished.time_of(pattern.format(last)) - finished.time_of(pattern.format(first))) / (last - first)


def nerfstudio_step(
    method: str, capture: Path, sh_degree: int, steps: int, recipe: str = "srgs"
) -> tuple[float, float]:
    """Seconds a step, and peak gigabytes. The first `steps` warm up and fill the caches."""
    with TemporaryDirectory() as scratch:
        words = ["--data", capture, "--output-dir", scratch, "--max-num-iterations", 2 * steps + 1]
        words += ["--vis", "viewer+tensorboard", "--steps-per-eval-image", 0, "--steps-per-eval-all-images", 0]
        words += ["--steps-per-save", 0]  # A save by time could fall among the timed steps.
        words += flags("viewer", websocket_host="127.0.0.1", quit_on_train_completion=True)
        words += flags("pipeline.model", sh_degree=sh_degree, sh_degree_interval=1, num_downscales=0)
        # Both go on gathering their densification statistics, but never act on them.
        words += flags("pipeline.model", warmup_length=10**6, stop_split_at=10**6)
        if method == "splatsure":
            words += flags("pipeline.model", recipe=recipe, max_gaussians=10**7)
            words += flags("pipeline.model", start="points", lr_fraction=0, sr_weighting="everywhere")
            words += flags("pipeline.upsampler", name="builtin", cache_dir=scratch)
        factor = 4 if method == "splatsure" else 1
        finished = run("ns-train", method, *words, "nerfstudio-data", "--downscale-factor", factor)
    print("".join(line for _, line in finished.lines if "CUDA graph" in line or "falls to gsplat" in line), end="")
    return _per_step(finished, r"^{} \(", steps, 2 * steps), finished.peak_gigabytes


def opensplat_step(binary: Path, capture: Path, sh_degree: int, steps: int) -> tuple[float, float]:
    with TemporaryDirectory() as scratch:
        # OpenSplat needs a degree of at least 1, and stays at 0 until its first interval ends.
        words = ["--sh-degree", max(1, sh_degree), "--sh-degree-interval", 1 if sh_degree else 10**6]
        words += ["--cpu", "--num-downscales", 0, "--num-iters", 4 + steps, "--output", f"{scratch}/splat.ply"]
        finished = run(binary, capture, *words)
    return _per_step(finished, r"^Step {}:", 4, 4 + steps), finished.peak_gigabytes


def main(
    capture: Path | None = None,
    size: tuple[int, int] = (960, 544),
    gaussians: int = 100_000,
    sh_degree: int = 3,
    steps: int = 50,
    opensplat: Path | None = None,
    splatfacto: bool = False,
) -> None:
    """Args:
    capture: A nerfstudio capture with images_4. If None, one is generated.
    size: The generated capture's width and height.
    gaussians: The generated capture's number of points.
    sh_degree: The degree of the spherical harmonics.
    steps: How many steps to time, a multiple of 10. OpenSplat runs a fifth of them.
    opensplat: The path of OpenSplat's binary.
    splatfacto: Also time stock splatfacto, which needs CUDA.
    """
    with TemporaryDirectory() as scratch:
        label = capture.name if capture else f"{gaussians} Gaussians at {size[0]}x{size[1]}"
        capture = capture or generated_capture(Path(scratch), *size, gaussians)
        results = {"splatsure": nerfstudio_step("splatsure", capture, sh_degree, steps)}
        if splatfacto:
            results["splatfacto"] = nerfstudio_step("splatfacto", capture, sh_degree, steps)
        if opensplat:
            results["OpenSplat"] = opensplat_step(opensplat, capture, sh_degree, steps // 5)
    for name, (seconds, gigabytes) in results.items():
        ratio = seconds / results["splatsure"][0]
        print(f"{label}, SH {sh_degree}, {name}: {1e3 * seconds:.2f} ms a step ({ratio:.1f}x), {gigabytes:.1f} GB")


if __name__ == "__main__":
    tyro.cli(main)
