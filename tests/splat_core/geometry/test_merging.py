from dataclasses import replace

import pytest
import torch

from splat_core.gaussians import Gaussians, rgb_to_sh
from splat_core.geometry.merging import merged, pooled
from splat_core.photometric.metrics import psnr
from splat_core.render import render
from tests.splatsure_ns.scenes import facing, wall

VIEW = facing(4.0)


def half_striped_wall():
    """Plain on the left."""
    scene = wall(z=0.01, half_width=2.2, count=150)
    x = scene.means[:, :1].expand(-1, 3)
    return replace(scene, colors=rgb_to_sh(0.5 + 0.4 * (8 * x).sin() * (x > 0))[:, None])


@pytest.mark.parametrize("budget", [1500, 5000])
def test_fewer_gaussians_cover_the_same_wall_and_go_where_the_detail_is(budget):
    scene = half_striped_wall()
    fewer = merged(scene, VIEW.position[None], budget)
    before, after = render(scene, VIEW), render(fewer, VIEW)
    assert budget / 4 < len(fewer) <= budget
    assert after.alpha.min() > 0.5 and after.alpha.mean() > 0.85
    assert psnr(after.color / after.alpha, before.color) > 24
    assert (fewer.means[:, 0] > 0).float().mean() > 0.75
    assert fewer.scales.amin(1).max() < 0.01, "a flat wall stays flat"


def test_a_scene_within_the_budget_is_untouched_and_any_budget_holds():
    scene = half_striped_wall()
    assert merged(scene, VIEW.position[None], len(scene)) is scene
    single = merged(scene, VIEW.position[None], 1)
    assert len(single) == 1 and all(part.isfinite().all() for part in vars(single).values())


@pytest.mark.parametrize(("budget", "least_psnr"), [(10**6, 28), (2000, 20)])
def test_pooling_three_copies_of_a_wall_leaves_at_most_one_with_no_gap(budget, least_psnr):
    scene = half_striped_wall()
    fewer = pooled(Gaussians.cat([scene] * 3), 2.0, torch.eye(4)[:3], budget)
    after = render(fewer, VIEW)
    assert len(fewer) <= min(budget, len(scene))
    assert after.alpha.min() > 0.8 and psnr(after.color / after.alpha, render(scene, VIEW).color) > least_psnr
