"""Time one prediction, and read the process's peak memory. Run as `python -m scripts.benchmarks.rosplat_speed`."""

import resource
import time

import torch
import tyro

from rosplat_ns.backbones.sweep import load_sweep
from rosplat_ns.prediction import predict
from scripts.pretraining.captures import Shots
from scripts.pretraining.random_scenes import Chance
from splat_core.scenes.raycast import RayCaster
from splat_core.scenes.still_life import still_life, still_life_views


@torch.no_grad()
def main(views: int = 8, width: int = 448, height: int = 256) -> None:
    """The sweep on the CPU, from photos of the sample scene in memory to finished Gaussians, with no warm-up."""
    inputs = Shots.of(RayCaster(still_life()), still_life_views(views, width, height)).as_inputs(Chance(0))
    start, busy = time.perf_counter(), time.process_time()
    count = len(predict(load_sweep(), inputs).gaussians)
    seconds, busy = time.perf_counter() - start, time.process_time() - busy
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"{count} Gaussians in {seconds:.2f} s ({busy:.2f} s of CPU, {torch.get_num_threads()} threads), {peak:.2f} GB"
    )


if __name__ == "__main__":
    tyro.cli(main)
