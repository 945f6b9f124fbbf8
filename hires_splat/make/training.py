"""Training as ns-train does, on every frame, in a run folder that stays the same."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from nerfstudio.scripts.train import train_loop

from hires_splat.make.options import MakeOptions
from rosplat_ns.method import rosplat
from splat_core.host.capture import default_parser
from splatsure_ns.method import splatsure

_RUNS = "runs"


def run_folder(options: MakeOptions) -> Path:
    return options.output / _RUNS / options.method


def train(options: MakeOptions, capture: Path) -> None:
    """Goes on from the run's checkpoint if it has one, and leaves a finished run as it is."""
    config: Any = copy.deepcopy((rosplat if options.fast else splatsure).config)
    config.output_dir, config.experiment_name, config.timestamp = options.output, _RUNS, ""
    config.data = config.pipeline.datamanager.data = capture
    config.pipeline.datamanager.dataparser = replace(default_parser(capture), eval_mode="all")
    config.vis, config.steps_per_eval_image = "tensorboard", 0  # No photo is held out, so scores would flatter.
    config.max_num_iterations = (options.steps or 0) if options.fast else options.steps
    if not options.fast:
        config.pipeline.upsampler.name = options.upsampler
    config.save_config()
    train_loop(local_rank=0, world_size=1, config=config)
