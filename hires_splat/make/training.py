"""Training as ns-train does, on every frame, in a run folder that stays the same."""

import copy
import gc
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from nerfstudio.scripts.train import train_loop

from hires_splat.make.options import MakeOptions
from hires_splat.workspace import Workspace
from rosplat_ns.method import rosplat
from splat_core.errors import UserError
from splat_core.host.capture import default_parser
from splat_core.stored.checkpoints import all_checkpoints
from splat_core.stored.run import CHECKPOINT_FOLDER, Run
from splatsure_ns.method import splatsure
from splatsure_ns.upsamplers.config import UpsamplerConfig

_RUNS = "runs"


def run_folder(options: MakeOptions) -> Path:
    return options.output / _RUNS / options.method


def newest_checkpoint(options: MakeOptions) -> Path | None:
    return max(all_checkpoints(run_folder(options) / CHECKPOINT_FOLDER), default=None)


def has_begun_training(workspace: Workspace) -> bool:
    """Without --fast, at any time."""
    return "upsampler" in workspace.notes


def with_upsampler_settled(options: MakeOptions, workspace: Workspace) -> MakeOptions:
    """Before the poses are found, so that a slip costs no time. A run keeps the upsampler that it has trained with."""
    if options.fast:
        return options
    name = UpsamplerConfig(options.upsampler).resolved("cpu").name  # StableSR's terms do not suit a page to share.
    UpsamplerConfig(name).kind()  # It refuses an unknown one.
    if (used := workspace.notes.get("upsampler", name)) != name and _has_upsampled(options):
        if options.upsampler != "auto":
            raise UserError(
                f"{run_folder(options)} was begun with --upsampler {used}. Give that again, or remove that folder to "
                "train anew."
            )
        name = used
    workspace.note(upsampler=name)
    return replace(options, upsampler=name)


def _has_upsampled(options: MakeOptions) -> bool:
    if (checkpoint := newest_checkpoint(options)) is None:
        return False
    run = Run(checkpoint)
    return run.state["steps_done"] > int(run.tensors()["stage_boundary"])


def train(options: MakeOptions, capture: Path, device: torch.device) -> None:
    """Goes on from the run's checkpoint if it has one."""
    config: Any = copy.deepcopy((rosplat if options.fast else splatsure).config)
    config.output_dir, config.experiment_name, config.timestamp = options.output, _RUNS, ""
    config.machine.device_type = device.type
    config.data = config.pipeline.datamanager.data = capture
    config.pipeline.datamanager.dataparser = replace(default_parser(capture), eval_mode="all")
    config.pipeline.datamanager.exif = options.exif
    config.vis, config.steps_per_eval_image = "tensorboard", 0  # No photo is held out, so scores would flatter.
    config.max_num_iterations = (options.steps or 0) if options.fast else options.steps
    if not options.fast:
        config.pipeline.upsampler.name = options.upsampler
        if (checkpoint := newest_checkpoint(options)) and (record := Run(checkpoint).record):
            config.pipeline.datamanager.scale = record.scale  # The GPU's memory may have lowered it.
    try:
        config.save_config()
        train_loop(local_rank=0, world_size=1, config=config)
    except SystemExit as stop:  # The trainer speaks as ns-train.
        raise stop.__cause__ if isinstance(stop.__cause__, UserError) else KeyboardInterrupt from None
    config.machine.device_type = "cuda"  # As ns-train stores it, so that the run goes back to a GPU.
    config.write()  # The trainer leaves that of a finished run alone, though the folder may have moved.
    gc.collect()  # Or the trainer's memory and spilled files would stay to the end.
