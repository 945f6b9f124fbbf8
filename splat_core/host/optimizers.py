"""Fused Adam, and learning rates that follow a run's progress whatever its length."""

from dataclasses import dataclass

import torch
from nerfstudio.configs.base_config import PrintableConfig
from nerfstudio.engine.optimizers import AdamOptimizerConfig, Optimizers


@dataclass
class FusedAdamConfig(AdamOptimizerConfig):
    fused: bool = True
    """Update each tensor in one pass."""


@dataclass
class DecayConfig(PrintableConfig):
    """Stands where a scheduler would. It keeps no state, so checkpoints hold plain numbers and resume exactly."""

    lr_final: float = 1e-6
    """The learning rate falls exponentially to this by the end of a stage."""
    warmup_fraction: float = 0.0
    """The share of a stage over which the rate first rises from zero."""

    def rate(self, initial: float, progress: float) -> float:
        if initial == 0:
            return 0.0
        warmth = min(1.0, progress / self.warmup_fraction) if self.warmup_fraction else 1.0
        return warmth * initial * (self.lr_final / initial) ** progress


class LiveOptimizers(Optimizers):
    """The host's own keeps the first parameters for good, though densification replaces them."""

    @property
    def parameters(self) -> dict[str, list[torch.nn.Parameter]]:
        return {name: optimizer.param_groups[0]["params"] for name, optimizer in self.optimizers.items()}

    @parameters.setter
    def parameters(self, _: object) -> None:
        pass


def zero_non_finite_gradients(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A step pre-hook: one NaN in Adam's averages would stay there for good."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None:
                parameter.grad.nan_to_num_(0.0, 0.0, 0.0)
