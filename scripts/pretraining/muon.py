"""Muon (Jordan et al. 2024): momentum with its singular values levelled, which learns in fewer steps than Adam.

torch's own takes no convolutions and levels one matrix at a time; launching those kernels would outlast our steps.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon:
    """For a network's hidden convolutions. Its other parameters want Adam."""

    def __init__(
        self, kernels: Sequence[Tensor], weight_decay: float = 0.0, dtype: torch.dtype = torch.float32
    ) -> None:
        """`dtype` is the precision of the levelling."""
        self._kernels, self._weight_decay, self._dtype = list(kernels), weight_decay, dtype
        # Zero padding changes no singular value, so all the matrices go through as one batch.
        shapes = [(len(kernel), kernel[0].numel()) for kernel in kernels]
        self._batch = kernels[0].new_zeros(len(shapes), *map(max, zip(*shapes, strict=True)))
        self._slots = [
            slot[:rows, :columns].view(kernel.shape)
            for slot, (rows, columns), kernel in zip(self._batch, shapes, kernels, strict=True)
        ]
        self._momentum = torch.zeros_like(self._batch)
        self._adam_sized = self._batch.new_tensor([0.2 * max(shape) ** 0.5 for shape in shapes])[:, None, None]

    @torch.no_grad()
    def step(self, rate: float | Tensor) -> None:
        """As far as Adam would go at this rate. Never waits for the device, so that a CUDA graph can record it."""
        torch._foreach_copy_(self._slots, [kernel.grad for kernel in self._kernels])  # type: ignore[misc]
        update = self._batch.lerp(self._momentum.lerp_(self._batch, 1 - MOMENTUM), MOMENTUM)
        update = (update / (update.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(self._dtype)
        a, b, c = NEWTON_SCHULZ
        for _ in range(5):
            gram = update @ update.mT
            update = torch.baddbmm(update, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), update, beta=a)
        self._batch.copy_(update * (rate * self._adam_sized))
        torch._foreach_mul_(self._kernels, 1 - rate * self._weight_decay)
        torch._foreach_sub_(self._kernels, self._slots)
