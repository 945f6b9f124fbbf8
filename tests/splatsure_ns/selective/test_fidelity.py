from dataclasses import replace

import pytest
import torch
from gsplat.cuda._torch_impl import _fully_fused_projection, _quat_scale_to_covar_preci, _quat_to_rotmat

from splat_core.gaussians import Gaussians
from splat_core.render import RenderOptions
from splatsure_ns.selective.fidelity import contributions, fidelity, screen_radii
from splatsure_ns.selective.weight_map import normalized, weight_map
from tests.splat_core.render.dense import some_gaussians, some_view
from tests.splatsure_ns.scenes import facing, wall

OPTIONS = RenderOptions()


def test_radii_are_gsplats_without_dilation_or_rounding():
    scene, view = some_gaussians(), some_view()
    scene = replace(scene, means=0.3 * torch.randn(len(scene), 3))
    covariances, _ = _quat_scale_to_covar_preci(scene.quats.double(), scene.scales.double(), compute_preci=False)
    cameras = view.world_to_camera.double()[None], view.intrinsics.double()[None]
    conics = _fully_fused_projection(scene.means.double(), covariances, *cameras, 70, 45, eps2d=1.0)[3][0]
    variances = 1 / torch.linalg.eigvalsh(conics[:, [0, 1, 1, 2]].reshape(-1, 2, 2))[:, 0] - 1
    radii = screen_radii(scene.means, _quat_to_rotmat(scene.quats) * scene.scales[:, None], view)
    torch.testing.assert_close(radii.double(), 3 * variances.sqrt(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("ratio", [1.0, 1.1, 1.15, 2.0])
def test_the_score_is_the_sigmoid_of_the_distance_ratio(device, ratio):
    ball = Gaussians(torch.zeros(1, 3), torch.ones(1, 4), torch.full((1, 3), 0.02), torch.ones(1), torch.ones(1, 3))
    views = [facing(distance).to(device) for distance in (4 * ratio, 4, 4 * ratio**0.5)]
    result = fidelity(ball.map(lambda field: field.to(device)), views, 1.1, 0.05, OPTIONS)
    assert result.scores.item() == pytest.approx(torch.tensor((ratio - 1.1) / 0.05).sigmoid().item(), abs=1e-3)
    assert result.closest_views.item() == int(ratio > 1)


def test_hidden_gaussians_and_those_in_two_views_score_zero():
    front, back = wall(), wall(z=1.0, half_width=0.2, count=3)
    scene = Gaussians.cat([front, front, back])
    views = [facing(1.5), facing(3), facing(4)]
    assert (contributions(scene, views[1], OPTIONS)[-9:] < 0.01).all()
    result = fidelity(scene, views, 1.1, 0.05, OPTIONS)
    assert not result.scores[-9:].any() and (result.closest_views[-9:] == -1).all() and result.scores.max() > 0.99
    assert not fidelity(scene, views[:2], 1.1, 0.05, OPTIONS).scores.any()


def test_the_order_of_views_does_not_matter():
    scene, views = wall(), [facing(1.5, 0.3), facing(3, -0.4), facing(4), facing(2.5, 1)]
    forward, backward = (fidelity(scene, order, 1.1, 0.05, OPTIONS) for order in (views, views[::-1]))
    assert torch.equal(forward.scores, backward.scores)
    seen = forward.closest_views >= 0
    assert torch.equal(forward.closest_views[seen], 3 - backward.closest_views[seen])


def test_weight_is_high_in_the_closest_view_and_low_where_a_closer_one_exists(device):
    scene = wall().map(lambda field: field.to(device))
    views = [view.to(device) for view in (facing(1.5), facing(4, -0.05), facing(4.02), facing(4.04, 0.05))]
    scores = fidelity(scene, views, 1.1, 0.05, OPTIONS)
    near, far, free = (
        weight_map(scene, scores, views[v], index, OPTIONS) for v, index in [(0, 0), (2, 2), (0, len(views))]
    )
    assert near.min() > 0.9
    assert far[24:40, 24:40].max() < 0.05  # What the near camera covers.
    assert far[:8].min() > 0.7
    assert free.max() < 0.1


def test_both_readings_of_normalized():
    faint, strong = torch.tensor([[0.1, 0.2, 0.5]]), torch.tensor([[0.1, 0.2, 0.95]])
    torch.testing.assert_close(normalized(faint, "stretch"), torch.tensor([[0, 0.25, 1]]))
    assert torch.equal(normalized(strong, "stretch"), strong)
    assert normalized(faint, "mean").mean() == pytest.approx(1)
