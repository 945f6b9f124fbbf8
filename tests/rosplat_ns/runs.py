"""Running `ns-train rosplat` inside the test's own process."""

from copy import deepcopy

import torch
import tyro
import yaml

from rosplat_ns.method import rosplat
from splat_core.stored.checkpoints import all_checkpoints

FLAT = "--pipeline.model.backbone.name tests.rosplat_ns.wall:build"
WALL = (
    f"{FLAT} --pipeline.datamanager.chunks.first-gap 6 8 --pipeline.datamanager.chunks.last-gap 8 12 "
    "--pipeline.datamanager.chunks.depth-range 2 8 --optimizers.backbone.optimizer.lr 0.02"
)


def configure(data, output, steps, options=""):
    """Takes the command line's own options."""
    default = deepcopy(rosplat.config)
    default.data, default.output_dir, default.max_num_iterations = data, output, steps
    default.timestamp, default.vis, default.machine.device_type = "run", "tensorboard", "cpu"
    default.logging.profiler, default.logging.local_writer.enable = "none", False
    model = default.pipeline.model
    model.lpips_metric, model.loss.lpips_weight, model.inputs.views = False, 0.0, 4
    default.pipeline.datamanager.sampling.views = (2, 3)
    config = (
        tyro.cli(tyro.conf.FlagConversionOff[type(default)], default=default, args=options.split())
        if options
        else default
    )
    config.save_config()
    return config


def train(config, world_size=1):
    trainer = config.setup(local_rank=0, world_size=world_size)
    trainer.setup()
    trainer.train()
    return trainer


def saved(config, prefix="_model."):
    state = torch.load(all_checkpoints(config.get_checkpoint_dir())[-1], weights_only=True)["pipeline"]
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def reopen(config):
    """The pipeline as ns-eval, ns-render, ns-export and ns-viewer build it."""
    stored = yaml.load((config.get_base_dir() / "config.yml").read_text(), Loader=yaml.Loader)
    pipeline = stored.pipeline.setup(device=torch.device("cpu"), test_mode="test").eval()
    pipeline.load_pipeline(saved(config, ""), 0)
    return pipeline
