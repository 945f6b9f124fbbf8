"""Running `ns-train splatsure` inside the test's own process, which saves importing nerfstudio each time."""

import functools
import operator
from copy import deepcopy

import torch

from splatsure_ns.method import splatsure


def configure(data, output, steps=30, **options):
    """An option such as model__sr_weight names a field of the pipeline's config."""
    config = deepcopy(splatsure.config)
    config.data, config.output_dir, config.max_num_iterations = data, output, steps
    config.timestamp, config.vis, config.machine.device_type = "run", "tensorboard", "cpu"
    config.logging.profiler, config.logging.local_writer.enable = "none", False
    defaults = {"datamanager__dataparser__downscale_factor": 4, "model__lpips_metric": False}
    for name, value in (defaults | options).items():
        *parents, last = name.split("__")
        owner = functools.reduce(getattr, parents, config.pipeline)
        operator.attrgetter(last)(owner)  # A misspelt option fails here.
        setattr(owner, last, value)
    return config


def prepare(config):
    config.save_config()
    torch.manual_seed(config.machine.seed)
    trainer = config.setup()
    trainer.setup()
    return trainer


def train(config):
    trainer = prepare(config)
    trainer.train()
    return trainer.pipeline.eval()


def scores(config):
    return train(config).get_average_eval_image_metrics()


def same_gaussians(a, b):
    return all(torch.equal(a.model.gauss_params[name], b.model.gauss_params[name]) for name in a.model.gauss_params)


def during_step(trainer, when, action):
    original = trainer.pipeline.get_train_loss_dict

    def hooked(step):
        if step == when:
            action()
        return original(step)

    trainer.pipeline.get_train_loss_dict = hooked
