"""Changing which Gaussians there are, and where they lie, together with Adam's state."""

from collections.abc import Iterable, Mapping

import torch
from jaxtyping import Int
from torch import Tensor, nn

Optimizers = dict[str, torch.optim.Optimizer]
Rows = dict[str, dict[str, Tensor]]
"""For each parameter, its values and its optimizer's."""
VALUES = "values"


def _per_gaussian(parameter: Tensor, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    moments = {key: value for key, value in optimizer.state.get(parameter, {}).items() if key != "step"}
    return {VALUES: parameter, **moments}


def tensors_of(parameters: nn.ParameterDict, optimizers: Optimizers) -> list[Tensor]:
    return [part for name, each in parameters.items() for part in _per_gaussian(each, optimizers[name]).values()]


@torch.no_grad()
def gathered(parameters: nn.ParameterDict, optimizers: Optimizers, rows: Int[Tensor, " n"], old: int) -> Rows:
    """Copies. The rows after the first `old` are new Gaussians, whose moments start at zero."""
    copies: Rows = {}
    for name, parameter in parameters.items():
        copies[name] = {key: part[rows] for key, part in _per_gaussian(parameter, optimizers[name]).items()}
        for key in copies[name].keys() - {VALUES}:
            copies[name][key][old:] = 0
    return copies


def install(parameters: nn.ParameterDict, optimizers: Optimizers, rows: Mapping[str, Mapping[str, Tensor]]) -> None:
    """It allocates nothing, so running out of memory never leaves half a scene."""
    for name, parts in rows.items():
        optimizer, moments = optimizers[name], {key: part for key, part in parts.items() if key != VALUES}
        state = optimizer.state.pop(parameters[name], {})
        parameters[name] = nn.Parameter(parts[VALUES])  # A new one, as the last step's graph knows the old shape.
        optimizer.param_groups[0]["params"] = [parameters[name]]
        optimizer.state[parameters[name]] = state | moments


def move(tensors: Iterable[Tensor], device: torch.device | str) -> None:
    """In place and one at a time, so that no more memory is needed than they take in the end."""
    for tensor in tensors:
        tensor.grad, tensor.data = None, tensor.data.to(device)


def drop_half_made_state(optimizers: Optimizers) -> None:
    """Adam makes its moments one by one in its first step, and would not finish them in another."""
    for optimizer in optimizers.values():
        for state in optimizer.state.values():
            if isinstance(optimizer, torch.optim.Adam) and "exp_avg_sq" not in state:
                state.clear()
