"""The fused step, against the dense renderer and torch's Adam."""

import math

import pytest
import torch

from splat_core.gaussians import Gaussians
from splat_core.render import RenderOptions
from splat_core.render.learning import LearningScene
from splat_core.render.passes import Fields, Lesson
from tests.splat_core.render.dense import dense_render, some_gaussians, some_view
from tests.splat_core.render.test_render import assert_near, weighted_sum

RATES, BETAS, EPSILON = (0.01, 0.02, 0.03, 0.04, 0.05, 0.06), (0.8, 0.9), 0.01


def stored_fields(count):
    scene = some_gaussians(count, sh_degree=3, max_opacity=0.99)
    colors = scene.colors[:, 0], scene.colors[:, 1:].flatten(1)
    return Fields(scene.means, scene.quats, scene.scales.log(), scene.opacities.logit()[:, None], *colors)


def copy_of(tensors, device):
    return Fields(*(each.detach().to(device).contiguous().clone() for each in tensors))


def settings_for(step, sh_degree, device):
    first, second = 1 - BETAS[0] ** step, 1 / math.sqrt(1 - BETAS[1] ** step)
    rows = [[rate / first, second, 1 - BETAS[0], 1 - BETAS[1], EPSILON] for rate in RATES]
    return torch.tensor(rows if sh_degree else rows[:-1], device=device)


@pytest.mark.parametrize(("sh_degree", "with_others"), [(0, False), (1, True), (3, False)])
def test_a_step_is_torch_s_adam_on_the_dense_renderer_s_gradients(own_backend, sh_degree, with_others):
    device, (count, size) = own_backend.device, (20, (15, 8)) if own_backend.is_slow else (300, (40, 30))
    theirs = Fields(*(field.clone().requires_grad_() for field in stored_fields(count)))
    moments = [torch.randn_like(field) for field in theirs], [torch.rand_like(field) for field in theirs]
    ours, firsts, seconds = (copy_of(tensors, device) for tensors in (theirs, *moments))
    start, statistics = (
        copy_of(theirs, "cpu"),
        [torch.full((count,), value, device=device) for value in (1.0, 2.0, 0.1)],
    )
    twists, aside = [torch.zeros(6, requires_grad=True) for _ in range(2)], some_view(8, 8, torch.full((6,), 0.1))

    lesson = Lesson(firsts, seconds, settings_for(3, sh_degree, device), tuple(statistics))
    options = RenderOptions(antialiased=with_others, absgrad=with_others)
    scene = LearningScene(ours, sh_degree, lesson, some_view(*size, twists[0]).to(device), options)
    loss = weighted_sum([scene.rendering.color])
    if with_others:
        loss = loss + weighted_sum([scene.render(aside.to(device), RenderOptions()).alpha, scene.log_scales])
    loss.backward()

    colors = torch.cat([theirs.dc, theirs.rest], 1).view(count, 16, 3)[:, : (sh_degree + 1) ** 2]
    gaussians = Gaussians(theirs.means, theirs.quats, theirs.scales.exp(), theirs.opacities[:, 0].sigmoid(), colors)
    color, _, _, radii, offsets = dense_render(gaussians, some_view(*size, twists[1]), with_others)
    offsets.retain_grad()
    loss = weighted_sum([color])
    if with_others:
        loss = loss + weighted_sum([dense_render(gaussians, aside)[1], theirs.scales])
    loss.backward()
    for k in range(6 if sh_degree else 5):
        optimizer = torch.optim.Adam([theirs[k]], RATES[k], BETAS, EPSILON)
        optimizer.state[theirs[k]].update(step=torch.tensor(2.0), exp_avg=moments[0][k], exp_avg_sq=moments[1][k])
        optimizer.step()
        assert_near(ours[k].cpu() - start[k], theirs[k] - start[k], 1e-3)
        assert_near(firsts[k], moments[0][k], 1e-3)
        assert_near(seconds[k], moments[1][k], 1e-3)
    assert sh_degree or torch.equal(ours.rest.cpu(), start.rest)
    assert_near(twists[0].grad, twists[1].grad)
    pulls = (offsets.grad.abs() if with_others else offsets.grad).sum((0, 1)) * torch.tensor(size) / 2
    expected = 1 + pulls.norm(dim=1), 2.0 + (radii > 0), (radii / max(size)).clamp_min(0.1)
    for pair in zip(statistics, expected, strict=True):
        assert_near(*pair)


def test_neither_a_broken_gaussian_nor_a_broken_loss_reaches_the_others_or_adam(own_backend):
    device, count = own_backend.device, 20
    fields = copy_of(stored_fields(count), device)
    for row, field in enumerate(fields, 1):
        field[row] = torch.nan
    firsts, seconds = (Fields(*map(torch.zeros_like, fields)) for _ in range(2))
    lesson = Lesson(firsts, seconds, settings_for(1, 3, device), None)
    color = LearningScene(fields, 3, lesson, some_view(16, 8).to(device), RenderOptions()).rendering.color
    pulls = torch.ones_like(color)
    pulls[4, 3], pulls[2, 12] = torch.nan, torch.inf
    color.backward(pulls)
    assert color.isfinite().all() and all(moment.isfinite().all() for moment in (*firsts, *seconds))
    assert [(~field.isfinite()).any(1).nonzero().flatten().tolist() for field in fields] == [[k] for k in range(1, 7)]
