"""Train the `sweep` backbone on generated scenes. Run as `python -m scripts.train_sweep`."""

import os
import random
from dataclasses import dataclass, field
from pathlib import Path

import torch
import tyro

from rosplat_ns.backbones.sweep import SweepBackbone, load_sweep, save_sweep
from scripts.pretraining.depth_stage import DepthStage, train_depth
from scripts.pretraining.head_stage import HeadStage, train_heads
from splat_core.errors import exit_on_user_error


@dataclass(frozen=True)
class TrainSweep:
    """First the depth network learns from true depth, then the head from renders."""

    output: Path
    """The .safetensors file to write, after each stage."""
    start: Path | None = None
    """Weights to carry on from."""
    depth: DepthStage = field(default_factory=DepthStage)
    head: HeadStage = field(default_factory=HeadStage)
    workers: int = max(0, (os.cpu_count() or 1) - 2)
    """Processes that generate scenes. With 0, training takes turns with generating."""

    def run(self) -> None:
        torch.manual_seed(0)
        random.seed(0)
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        backbone = (load_sweep(self.start) if self.start else SweepBackbone()).to(device)
        if self.depth.seconds:
            train_depth(backbone.depth, self.depth, self.workers, device)
            save_sweep(backbone, self.output)
        if self.head.steps:
            train_heads([(backbone, self.head)], self.workers, device)
            save_sweep(backbone, self.output)


if __name__ == "__main__":
    with exit_on_user_error():
        tyro.cli(TrainSweep).run()
