"""A render whose backward pass is the whole of a training step, for our own kernels.

Activations, harmonics, gradients, the guard against NaN, Adam and densification's statistics then share one pass over
the Gaussians, and no gradient of theirs is ever written out.
"""

from typing import Any

import torch
from torch import Tensor

from splat_core.render.passes import GEOMETRY, Fields, Lesson, Setup, Splats
from splat_core.render.records import Rendering, RenderOptions
from splat_core.render.splatting import Project, draw, passes_on
from splat_core.view import View


class _ProjectAndLearn(torch.autograd.Function):
    """It hands the geometry on, so that autograd runs its backward pass after that of every other reader."""

    @staticmethod
    def forward(ctx: Any, setup: Setup, lesson: Lesson, pose: Tensor, *tensors: Tensor) -> Any:
        ctx.passes, ctx.setup, ctx.lesson = passes_on(pose.device), setup, lesson
        splats, radii = ctx.passes.project(setup, Fields(*tensors))
        ctx.save_for_backward(splats, radii, *tensors)
        ctx.set_materialize_grads(False)
        return splats, *tensors[:GEOMETRY]

    @staticmethod
    def backward(ctx: Any, d_splats: Splats | None, *d_geometry: Tensor | None) -> Any:
        splats, radii, *tensors = ctx.saved_tensors
        others = None
        if any(gradient is not None for gradient in d_geometry):
            others = [_dense(*pair) for pair in zip(d_geometry, tensors, strict=False)]
        d_pose = ctx.passes.learn(
            ctx.setup, Fields(*tensors), splats, radii, _dense(d_splats, splats), others, ctx.lesson,
            ctx.needs_input_grad[2],
        )  # fmt: skip
        return None, None, d_pose, *[None] * len(tensors)


def _dense(gradient: Tensor | None, like: Tensor) -> Tensor:
    return torch.zeros_like(like) if gradient is None else gradient.contiguous()


class LearningScene:
    """Splatfacto's parameters during one step. A backward pass through anything of it updates them, in place."""

    def __init__(self, stored: Fields, sh_degree: int, lesson: Lesson, view: View, options: RenderOptions) -> None:
        self._sh_degree, self._colors = sh_degree, [field.detach() for field in stored[GEOMETRY:]]
        leaves = [field.detach().requires_grad_() for field in stored[:GEOMETRY]]
        setup = Setup(view, options, sh_degree, stored=True)
        splats, *self._geometry = _ProjectAndLearn.apply(setup, lesson, view.world_to_camera, *leaves, *self._colors)
        self.rendering = draw(splats, view, options)
        """From the view that densification observes."""

    @property
    def log_scales(self) -> Tensor:
        return Fields(*self._geometry, *self._colors).scales

    def render(self, view: View, options: RenderOptions) -> Rendering:
        """From another view, whose loss shapes the Gaussians but leaves their colours alone."""
        setup = Setup(view, options, self._sh_degree, stored=True)
        return draw(Project.apply(setup, view.world_to_camera, *self._geometry, *self._colors)[0], view, options)
