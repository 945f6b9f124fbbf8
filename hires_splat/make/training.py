"""Training as ns-train does, in a run folder that stays the same."""

import copy
import gc
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation
from nerfstudio.scripts.train import _set_random_seed
from nerfstudio.utils.rich_utils import CONSOLE
from tqdm import tqdm

from hires_splat.make.options import MakeOptions
from hires_splat.workspace import Workspace
from rosplat_ns.method import rosplat
from splat_core.errors import UserError
from splat_core.host.capture import default_parser
from splat_core.host.trainer import SplatTrainer
from splat_core.progress import progress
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


def train(options: MakeOptions, capture: Path, held_out_share: float, device: torch.device) -> None:
    """Goes on from the run's checkpoint if it has one."""
    config = _config(options, capture, held_out_share)
    usual_device, config.machine.device_type = config.machine.device_type, device.type
    was_quiet, CONSOLE.quiet = CONSOLE.quiet, True
    try:
        config.save_config()
        _set_random_seed(config.machine.seed)
        trainer = config.setup()
        trainer.setup()
        trainer.callbacks.append(TrainingCallback([TrainingCallbackLocation.AFTER_TRAIN_ITERATION], _Bar(trainer).move))
        trainer.train()
    except SystemExit as stop:  # The trainer speaks as ns-train.
        raise stop.__cause__ if isinstance(stop.__cause__, UserError) else KeyboardInterrupt from None
    finally:
        CONSOLE.quiet = was_quiet
    config.machine.device_type = usual_device  # So that the run goes back to a GPU.
    config.write()  # The trainer leaves that of a finished run alone, though the folder may have moved.
    del trainer
    gc.collect()  # Or the trainer's memory and spilled files would stay to the end.


def _config(options: MakeOptions, capture: Path, held_out_share: float) -> Any:
    config: Any = copy.deepcopy((rosplat if options.fast else splatsure).config)
    config.output_dir, config.experiment_name, config.timestamp = options.output, _RUNS, ""
    data, parser = config.pipeline.datamanager, default_parser(capture)
    split = (
        {"eval_mode": "fraction", "train_split_fraction": 1 - held_out_share}
        if held_out_share
        else {"eval_mode": "all"}
    )
    config.data, data.data, data.dataparser, data.exif = capture, capture, replace(parser, **split), options.exif
    config.vis, config.steps_per_eval_image, config.logging.local_writer.enable = "tensorboard", 0, False
    config.max_num_iterations = (options.steps or 0) if options.fast else options.steps
    if not options.fast:
        config.minutes, data.scale = options.minutes, options.scale
        config.pipeline.upsampler.name, config.pipeline.model.max_gaussians = options.upsampler, options.max_gaussians
    return config


class _Bar:
    """It makes way for the upsampler's."""

    def __init__(self, trainer: SplatTrainer) -> None:
        self._trainer = trainer
        self._bar: tqdm | None = None

    def move(self, step: int) -> None:
        trainer = self._trainer
        if self._bar is None:
            self._bar = progress(None, "Training", trainer.total_steps, done=step, is_even=False)
        self._bar.update()
        if trainer.course.saves_after(step) or trainer.steps_done == trainer.total_steps:
            self._bar.close()
            self._bar = None
