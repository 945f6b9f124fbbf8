"""Seeded fuzzing. For the CPU kernels it has a process of its own, so that Numba compiles them with bounds checks."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from splat_core.gaussians import Gaussians
from splat_core.kernels.launch import kernel
from splat_core.kernels.memory import load, store
from splat_core.photometric import photometric_loss
from splat_core.render import RenderOptions, render, render_surfels
from tests.splat_core.render.dense import some_gaussians, some_view

EXTREMES = torch.tensor([torch.nan, torch.inf, -torch.inf, 0.0, 1e-38, 1e-12, 1e12, 3e38, -3e38, -1.0])


def spoiled(values):
    extremes = EXTREMES[torch.randint(len(EXTREMES), values.shape)]
    whole_rows = (torch.rand(len(values)) < 0.05).reshape(-1, *[1] * (values.ndim - 1))
    values = torch.where(whole_rows, extremes.flatten()[:1].sum(), values)
    return torch.where(torch.rand(values.shape) < 0.03, extremes, values).requires_grad_()


def fuzz(seed, side=100, many=300, device="cpu"):
    torch.manual_seed(seed)
    view = some_view(*torch.randint(1, side, (2,)).tolist()).to(device)
    scene = some_gaussians([0, 1, 17, many][seed % 4], sh_degree=[None, 0, 1, 2, 3][seed % 5]).map(spoiled)
    options = RenderOptions(antialiased=seed % 2 == 0, depth=seed % 3 == 0)
    surfels = scene.means, spoiled(torch.randn(len(scene), 3, 2) * 0.1), scene.opacities, torch.rand(len(scene), 3)
    scene, surfels = scene.map(lambda field: field.to(device)), [part.to(device) for part in surfels]
    for rendering in (render(scene, view, options), render_surfels(*surfels, view)):
        assert ((rendering.alpha >= 0) & (rendering.alpha < 1.001)).all(), seed
        assert not rendering.color.isnan().any(), seed
        photometric_loss(rendering.color, torch.rand(view.height, view.width, 3).to(device), 0.2).backward()


@kernel(parallel=False)
def overrun(values):
    store(values, 1, load(values, 0))


def test_the_kernels_stay_in_bounds(tmp_path):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    # Without this, the body of a parallel loop could not raise.
    environment |= {"NUMBA_NUM_THREADS": "1"}
    environment |= {"NUMBA_OPT": "0"}  # Optimizing would take longer than all the cases, and the checks come before it.
    subprocess.run([sys.executable, "-m", "tests.splat_core.render.test_hostile_scenes"], env=environment, check=True)


def test_the_triton_kernels_survive_broken_gaussians(triton_backend):
    """The interpreter checks every address."""
    backend = triton_backend
    for seed in (1, 2, 3, 7, 15, 19) if backend.is_slow else range(240):
        fuzz(seed, *((12, 30) if backend.is_slow else ()), device=backend.device)


@pytest.mark.parametrize("name", ["means", "quats", "scales", "opacities"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_broken_gaussian_is_left_out_and_harms_no_other(own_backend, name, value):
    backend = own_backend
    healthy, broken = some_gaussians(12 if backend.is_slow else 120, sh_degree=1), some_gaussians(10, sh_degree=1)
    broken = replace(broken, **{name: torch.full_like(getattr(broken, name), value)})
    scene = Gaussians.cat([broken, healthy]).map(lambda field: field.to(backend.device).requires_grad_())
    twist = torch.zeros(6, requires_grad=True)
    view = some_view(*((8, 8) if backend.is_slow else ()), twist=twist).to(backend.device)
    image = render(scene, view).color
    image.sum().backward()
    assert image.any() and torch.equal(image, render(scene[10:], view).color)
    assert twist.grad.isfinite().all()
    assert all(field.grad.isfinite().all() for field in vars(scene).values())


if __name__ == "__main__":
    with pytest.raises(IndexError):  # The checks are on, and cover our vector loads and stores.
        overrun(np.zeros(16, np.float32))
    for case in range(240):
        fuzz(case)
