"""How long the rest of a run will take, from its first steps."""

import timeit
from collections.abc import Callable

import torch

from splat_core.device.memory import unless_memory_runs_out
from splat_core.gaussians import Gaussians
from splat_core.photometric import photometric_loss
from splat_core.render import render
from splat_core.view import View

GROWTH = 2.0
"""How much slower the mean step is than the first ones, as Gaussians multiply and gain harmonics."""


def seconds_more_at(scale: int, scene: Callable[[], Gaussians], view: View) -> float:
    """What a step takes longer at this scale. A forecast is not worth running out of memory for."""
    with unless_memory_runs_out():
        return _timed(scale, scene(), view)
    return 0.0


def _timed(scale: int, scene: Gaussians, view: View) -> float:
    """A render and a loss, there and back, on a copy of the scene."""
    scene = scene.map(lambda part: part.detach().requires_grad_())

    def draw(factor: int) -> None:
        image = render(scene, view.resized(view.width * factor, view.height * factor)).color
        torch.autograd.grad(photometric_loss(image, image.detach(), 0.2), scene.opacities)[0].sum().item()

    def seconds(factor: int) -> float:
        return min(timeit.repeat(lambda: draw(factor), number=1, repeat=2))

    return max(0.0, seconds(scale) - seconds(1))
