"""One training step on a tiny scene, taken in each way that a run can take it."""

import math
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from splat_core.gaussians import Gaussians
from splat_core.kernels.graphs import Recorder
from splat_core.photometric import photometric_loss
from splat_core.render import Rendering, RenderOptions, render
from splat_core.render.arithmetic.learning import adam
from splat_core.render.capacity import Capacity
from splat_core.render.learning import LearningScene
from splat_core.render.passes import Fields, Lesson
from splat_core.render.records import MAX_SH_DEGREE
from splat_core.view import View

Outcome = dict[str, Tensor]
_COUNT, _WIDTH, _HEIGHT = 150, 44, 28  # None is a whole number of blocks or tiles.
_ADAM = (1.0, 1.0, 0.1, 0.001, 0.01)  # With so large an ε, a step follows its gradient and not the rounding.
_STRIP_WIDTH = 8 * 2**15


class _HalfTheRoom(Capacity):
    def entries(self, size: tuple[int, int], needed: Int[Tensor, ""]) -> int:
        return int(needed) // 2


def _activated(stored: Fields) -> Gaussians:
    colors = torch.cat([stored.dc, stored.rest], dim=1).unflatten(1, (-1, 3))
    return Gaussians(stored.means, stored.quats, stored.scales.exp(), stored.opacities[:, 0].sigmoid(), colors)


class Trial:
    """The same scene, camera and photo on any device. Each one takes a single step."""

    def __init__(self, device: torch.device) -> None:
        generator = torch.Generator().manual_seed(0)

        def uniform(low: float, high: float, *shape: int) -> Tensor:
            return torch.empty(shape).uniform_(low, high, generator=generator).to(device)

        ranges = [(-1, 1, 3), (-1, 1, 4), (-3, -1.5, 3), (-2, 1, 1), (-1, 1, 3), (-0.2, 0.2, 45)]
        self._start = Fields._make(uniform(low, high, _COUNT, width) for low, high, width in ranges)
        self._values = Fields._make(map(torch.clone, self._start))
        firsts, seconds = (Fields._make(map(torch.zeros_like, self._start)) for _ in range(2))
        self._lesson = Lesson(firsts, seconds, torch.tensor([_ADAM] * len(ranges)).to(device), None)
        self._photo = uniform(0, 1, _HEIGHT, _WIDTH, 3)
        pose, lens = torch.eye(4), torch.tensor([[50.0, 0, _WIDTH / 2], [0, 50, _HEIGHT / 2], [0, 0, 1]])
        pose[2, 3] = 3
        self._view = View(pose, lens, _WIDTH, _HEIGHT).to(device)

    @torch.enable_grad()
    def plain(self) -> Outcome:
        """By autograd, on any backend."""
        leaves = Fields._make(value.detach().requires_grad_() for value in self._values)
        picture = self._learn_from(render(_activated(leaves), self._view, RenderOptions(depth=True)))
        settings: Any = _ADAM
        for value, first, second, leaf in zip(
            self._values, self._lesson.firsts, self._lesson.seconds, leaves, strict=True
        ):
            value.copy_(adam(value, first, second, leaf.grad, settings)[0])
        return self._outcome(picture)

    @torch.enable_grad()
    def fused(self, capacity: Capacity | None = None) -> Outcome:
        options = RenderOptions(capacity=capacity)
        scene = LearningScene(self._values, MAX_SH_DEGREE, self._lesson, self._view, options)
        return self._outcome(self._learn_from(scene.rendering))

    def crowded(self) -> Outcome:
        """A picture as 4K views are drawn: with more tiles than 16 bits count, and with lists that run short."""
        strip = replace(self._view, width=_STRIP_WIDTH, height=1)
        options = RenderOptions(capacity=_HalfTheRoom(patience=0))
        return {"large picture": render(_activated(self._values), strip, options).color[:, :_WIDTH]}

    def replayed(self) -> Outcome:
        """The fused step, recorded on a scene that has moved on and replayed on the first."""
        recorder, capacity = Recorder(self._photo.device), Capacity(patience=1)
        for _ in range(2):
            recorder.rehearse(lambda: self.fused(capacity))
        replay, outcome = recorder.record(lambda: self.fused(capacity))
        torch._foreach_copy_(self._values, self._start)
        torch._foreach_zero_([*self._lesson.firsts, *self._lesson.seconds])
        replay()
        return {name: value.cpu() for name, value in outcome.items()}

    def _learn_from(self, rendering: Rendering) -> Outcome:
        loss = photometric_loss(rendering.color, self._photo, ssim_weight=0.5)
        loss.backward()
        return {"picture": rendering.color.detach(), "loss": loss.detach()}

    def _outcome(self, picture: Outcome) -> Outcome:
        changes = zip(Fields._fields, self._values, self._start, strict=True)
        return picture | {f"change of {name}": value - start for name, value, start in changes}


def disagreement(outcome: Outcome, expected: Outcome, tolerance: float) -> str | None:
    """The first part that is off by more than this share of its size."""
    for name, value in expected.items():
        error = ((outcome[name].cpu() - value.cpu()).norm() / value.cpu().norm()).item()
        if not error <= tolerance:
            return f"a trial step's {name} was {f'off by {error:.0%}' if math.isfinite(error) else 'no number'}"
    return None
