"""Muon (Jordan et al. 2024): momentum with its singular values levelled, which learns in fewer steps than Adam.

torch's own takes no convolutions and levels one matrix at a time; launching those kernels would outlast our step.
"""

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
WEIGHT_DECAY = 0.12
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon:
    """Muon for the hidden convolutions, and Adam for the rest, which includes the layers that start at zero."""

    def __init__(self, module: nn.Module) -> None:
        self._parameters = list(module.parameters())
        hidden = {id(p) for p in self._parameters if p.ndim > 2 and min(p.shape[:2]) >= 6 and p.any()}
        self._matrices = [p for p in self._parameters if id(p) in hidden]
        others = [p for p in self._parameters if id(p) not in hidden]
        self.rate = others[0].new_zeros(())
        """The learning rate. Fill it before each step."""
        self._adam = torch.optim.Adam(others, self.rate, betas=(0.9, 0.98), capturable=self.rate.is_cuda)
        # Zero padding changes no singular value, so all the matrices go through as one batch.
        shapes = [(len(p), p[0].numel()) for p in self._matrices]
        self._batch = others[0].new_zeros(len(shapes), *map(max, zip(*shapes, strict=True)))
        self._slots = [
            slot[:rows, :columns].view(p.shape)
            for slot, (rows, columns), p in zip(self._batch, shapes, self._matrices, strict=True)
        ]
        self._momentum = torch.zeros_like(self._batch)
        self._adam_sized = self._batch.new_tensor([0.2 * max(shape) ** 0.5 for shape in shapes])[:, None, None]

    def step(self, loss: Tensor) -> None:
        """Never waits for the device, so that a CUDA graph can record it."""
        loss.backward()
        with torch.no_grad():
            for parameter in self._parameters:
                if parameter.grad is not None:
                    parameter.grad.nan_to_num_(0, 0, 0)
            nn.utils.clip_grad_norm_(self._parameters, 1.0)
            self._adam.step()
            self._step_matrices()
        for parameter in self._parameters:
            parameter.grad = None

    def _step_matrices(self) -> None:
        torch._foreach_copy_(self._slots, [matrix.grad for matrix in self._matrices])
        update = self._batch.lerp(self._momentum.lerp_(self._batch, 1 - MOMENTUM), MOMENTUM)
        update = (update / (update.norm(dim=(1, 2), keepdim=True) + 1e-12)).bfloat16()
        a, b, c = NEWTON_SCHULZ
        for _ in range(5):
            gram = update @ update.mT
            update = torch.baddbmm(update, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), update, beta=a)
        self._batch.copy_(update * (self.rate * self._adam_sized))
        torch._foreach_mul_(self._matrices, 1 - self.rate * WEIGHT_DECAY)
        torch._foreach_sub_(self._matrices, self._slots)


def learning_rate(peak: float, step: int, progress: float) -> float:
    """A short warm-up, a plateau, and a straight fall to zero as progress nears 1."""
    return peak * min(1.0, (step + 1) / 50) * min(1.0, (1 - progress) / 0.65)
