"""How both stages of pretraining take a step."""

import torch
from torch import Tensor, nn

from scripts.pretraining.muon import Muon

WEIGHT_DECAY = 0.12


class MuonAndAdam:
    """Muon for the hidden convolutions, and Adam for the rest, which includes the layers that start at zero."""

    def __init__(self, module: nn.Module) -> None:
        self._parameters = list(module.parameters())
        hidden = {id(p) for p in self._parameters if p.ndim > 2 and min(p.shape[:2]) >= 6 and p.any()}
        self._muon = Muon([p for p in self._parameters if id(p) in hidden], WEIGHT_DECAY, torch.bfloat16)
        others = [p for p in self._parameters if id(p) not in hidden]
        self.rate = others[0].new_zeros(())
        """The learning rate. Fill it before each step."""
        self._adam = torch.optim.Adam(others, self.rate, betas=(0.9, 0.98), capturable=self.rate.is_cuda)

    def step(self, loss: Tensor) -> None:
        """Never waits for the device, so that a CUDA graph can record it."""
        loss.backward()
        with torch.no_grad():
            for parameter in self._parameters:
                if parameter.grad is not None:
                    parameter.grad.nan_to_num_(0, 0, 0)
            nn.utils.clip_grad_norm_(self._parameters, 1.0)
            self._adam.step()
            self._muon.step(self.rate)
        for parameter in self._parameters:
            parameter.grad = None


def learning_rate(peak: float, step: int, progress: float) -> float:
    """A short warm-up, a plateau, and a straight fall to zero as progress nears 1."""
    return peak * min(1.0, (step + 1) / 50) * min(1.0, (1 - progress) / 0.65)
