"""How fast a device trains, from a few steps on a made-up scene."""

import functools
import timeit

import torch

from splat_core.gaussians import Gaussians
from splat_core.photometric import photometric_loss
from splat_core.render import render
from splat_core.view import View

_GAUSSIANS, _WIDTH, _HEIGHT = 40_000, 256, 192
_LARGER_ON_GPU = 4  # Along each side, or launching the kernels would be all that is timed.
_USUAL_SECONDS = 0.02  # On two cores of an AMD EPYC (Zen 3).


@functools.cache
@torch.enable_grad()
def slowness_of(device: torch.device) -> float:
    """How many times longer it takes than those two cores. It leaves torch's random numbers alone."""
    side = _LARGER_ON_GPU if device.type == "cuda" else 1
    count, width, height = side**2 * _GAUSSIANS, side * _WIDTH, side * _HEIGHT
    values = torch.rand(count, 14, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()
    lens = torch.tensor([[width, 0, 0], [0, height, 0], [0, 0, 1.0]])
    pose = torch.eye(4)
    pose[2, 3] = 1
    view, photo = View(pose, lens, width, height).to(device), torch.zeros(height, width, 3, device=device)

    def step() -> None:
        means, quats, scales, opacities, colors = values.split([3, 4, 3, 1, 3], dim=1)
        scene = Gaussians(means, quats, scales * (6 / width), 0.5 * opacities[:, 0], colors)
        loss = photometric_loss(render(scene, view).color, photo, ssim_weight=0.5)
        torch.autograd.grad(loss, values)[0].sum().item()

    seconds = min(timeit.repeat(step, number=1, repeat=8))  # The first compiles.
    return seconds / side**2 / _USUAL_SECONDS
