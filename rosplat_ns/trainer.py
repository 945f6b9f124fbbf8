"""What RoSplat changes in the shared trainer: run lengths, the learning-rate curve, and who evaluates."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import ClassVar

import tyro
from nerfstudio.utils.decorators import check_main_thread

from rosplat_ns.data.captures import find_captures
from rosplat_ns.data.chunks import holds_chunks
from rosplat_ns.pipeline import RoSplatPipelineConfig
from splat_core.host.optimizers import DecayConfig
from splat_core.host.trainer import SplatTrainer, SplatTrainerConfig

LARGE_BACKBONE_CPU_STEPS = 4


@dataclass
class OneCycleConfig(DecayConfig):
    """DepthSplat's schedule: a short rise from a 25th of the rate, then half a cosine."""

    lr_final: float = 0.0
    """The learning rate at the end of the run."""
    warmup_fraction: float = 0.01
    """The share of the run over which the rate rises."""

    def rate(self, initial: float, progress: float) -> float:
        if progress < self.warmup_fraction:
            floor, phase = initial / 25, 1 - progress / self.warmup_fraction
        else:
            floor, phase = self.lr_final, (progress - self.warmup_fraction) / (1 - self.warmup_fraction)
        return floor + (initial - floor) * (1 + math.cos(math.pi * phase)) / 2


@dataclass
class RoSplatTrainerConfig(SplatTrainerConfig):
    default_steps: ClassVar[dict[str, int]] = {"cuda": 3_000, "cpu": 30}

    _target: type = field(default_factory=lambda: RoSplatTrainer)
    minutes: tyro.conf.Suppress[float | None] = None
    pipeline: RoSplatPipelineConfig = field(default_factory=RoSplatPipelineConfig)

    def resolve(self) -> None:
        length_is_open = self.max_num_iterations is None
        super().resolve()
        if not length_is_open or self.training_device().type != "cpu":
            return
        data = self.pipeline.datamanager.dataparser.data
        if not holds_chunks(data) and len(find_captures(data)) < 2:
            self.max_num_iterations = 0
            print("Predicting only: a few CPU steps gain nothing. To fine-tune, set --max-num-iterations.")
        elif self.pipeline.model.backbone.name != "sweep":
            self.max_num_iterations = LARGE_BACKBONE_CPU_STEPS


class RoSplatTrainer(SplatTrainer):
    @check_main_thread
    def eval_iteration(self, step: int) -> None:
        super().eval_iteration(step)
