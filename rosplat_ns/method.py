"""The `rosplat` entry point of nerfstudio."""

import torch
from nerfstudio.plugins.types import MethodSpecification

from rosplat_ns.model import RoSplatModelConfig
from rosplat_ns.pipeline import RoSplatPipelineConfig
from rosplat_ns.trainer import OneCycleConfig, RoSplatTrainerConfig
from splat_core.host.command_line import refuse_a_wrong_config
from splat_core.host.optimizers import FusedAdamConfig

refuse_a_wrong_config()

rosplat = MethodSpecification(
    RoSplatTrainerConfig(
        method_name="rosplat",
        pipeline=RoSplatPipelineConfig(model=RoSplatModelConfig(background_color="black", fit_photos=True)),
        optimizers={
            group: {
                "optimizer": FusedAdamConfig(_target=torch.optim.AdamW, lr=rate, weight_decay=0.01, max_norm=0.5),
                "scheduler": OneCycleConfig(),
            }
            for group, rate in (("backbone", 2e-4), ("pretrained", 2e-6))
        },
    ),
    description="RoSplat: Gaussians predicted from a few photos, robust to the number of views and the render size.",
)
