"""Taking Adam's steps in our own kernels. Its state stays in torch's optimizers, for checkpoints and densification."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.render.arithmetic.learning import AdamSettings, adam
from splat_core.render.passes import Fields
from splatsure_ns.training.rows import Optimizers

GROUPS = ("means", "quats", "scales", "opacities", "features_dc", "features_rest")
"""In the order of `Fields`."""


def is_plain_adam(optimizer: torch.optim.Optimizer) -> bool:
    extras = (optimizer.param_groups[0].get(name) for name in ("weight_decay", "amsgrad", "maximize"))
    return type(optimizer) is torch.optim.Adam and not any(extras)


class OwnAdam:
    """Each optimizer must be plain Adam, with one parameter."""

    def __init__(self, optimizers: Optimizers) -> None:
        self._optimizers = optimizers
        self._counts: dict[str, tuple[Tensor, int]] = {}

    def tensors(self, group: str) -> tuple[Tensor, Tensor, Tensor]:
        """The parameter and its two moments."""
        state = self._state(group)
        return self._optimizers[group].param_groups[0]["params"][0], state["exp_avg"], state["exp_avg_sq"]

    def fields(self) -> tuple[Fields, Fields, Fields]:
        """The Gaussians' parameters and their two moments, sharing their memory."""
        rows = [
            [part.detach().view(len(part), math.prod(part.shape[1:])) for part in self.tensors(group)]
            for group in GROUPS
        ]
        values, firsts, seconds = map(Fields._make, zip(*rows, strict=True))
        return values, firsts, seconds

    def next_settings(self, groups: Sequence[str]) -> Float[Tensor, "groups 5"]:
        """Counts one more step for these groups, and gives their `AdamSettings` without waiting for the device."""
        steps = [self._state(group)["step"] for group in groups]
        rows = [self._next_row(group, step) for group, step in zip(groups, steps, strict=True)]
        torch._foreach_add_(steps, 1)
        device = self.tensors(groups[0])[0].device
        return torch.tensor(rows, pin_memory=device.type == "cuda").to(device, non_blocking=True)

    @torch.no_grad()
    def step(self, group: str, settings: Float[Tensor, "5"]) -> None:
        """For a parameter that has its gradient from autograd."""
        value, first, second = tensors = self.tensors(group)
        row: Any = settings.unbind()
        for tensor, new in zip(tensors, adam(value, first, second, value.grad, row), strict=True):
            tensor.copy_(new)

    def _state(self, group: str) -> dict[str, Tensor]:
        options = self._optimizers[group].param_groups[0]
        (parameter,) = options["params"]
        state = self._optimizers[group].state[parameter]
        if not state:  # As torch makes it for a first step.
            step = torch.zeros((), device=parameter.device if options["fused"] else "cpu")
            state.update(step=step, exp_avg=torch.zeros_like(parameter), exp_avg_sq=torch.zeros_like(parameter))
        return state

    def _next_row(self, group: str, step: Tensor) -> AdamSettings:
        """A count is read from its tensor only when that is a new one."""
        known, count = self._counts.get(group, (None, 0))
        count = 1 + (count if known is step else int(step))
        self._counts[group] = step, count
        options = self._optimizers[group].param_groups[0]
        beta_1, beta_2 = options["betas"]
        rate, correction = options["lr"] / (1 - beta_1**count), 1 / math.sqrt(1 - beta_2**count)
        return rate, correction, 1 - beta_1, 1 - beta_2, options["eps"]
