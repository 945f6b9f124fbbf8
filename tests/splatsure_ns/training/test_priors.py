from functools import partial

import numpy as np
import pytest
import torch

from splat_core.drawing.smoothing import pixel_sizes, smoothed
from splat_core.gaussians import Gaussians
from splat_core.render import RenderOptions, render
from splatsure_ns.training.clearance import keep_off_camera
from splatsure_ns.training.surface_prior import SurfacePrior, roughness
from tests.splat_core.render.dense import some_gaussians
from tests.splatsure_ns.scenes import facing


def test_the_3d_filter_keeps_each_gaussians_mass_and_follows_the_closest_camera():
    scene = some_gaussians()
    blurred = smoothed(scene, torch.full((len(scene), 1), 0.01))
    torch.testing.assert_close(blurred.opacities * blurred.scales.prod(1), scene.opacities * scene.scales.prod(1))
    assert blurred.scales.min() >= 0.1
    sizes = pixel_sizes(torch.tensor([[0, 0, 0.0], [2, 0, 0], [0, 0, -9]]), [facing(2), facing(5)])
    torch.testing.assert_close(sizes, torch.tensor([2, 5, 5]) / 64)


def test_a_giant_beside_the_camera_stops_veiling_the_frame():
    view, means = facing(4.0), torch.tensor([[2.0, 0, -3.9], [0, 0, 0]])
    log_scales = torch.tensor([[1.5] * 3, [0.1] * 3]).log()

    def corner_alpha():
        scene = Gaussians(means, torch.ones(2, 4), log_scales.exp(), torch.ones(2), torch.ones(2, 3))
        return render(scene, view).alpha[0, -1].item()

    assert corner_alpha() > 0.4
    keep_off_camera(log_scales, means, view)
    assert corner_alpha() < 0.03
    torch.testing.assert_close(log_scales[1].exp(), torch.full((3,), 0.1))


def test_a_piece_of_the_sky_that_lies_beside_the_camera_leaves_no_trace():
    view, means, log_scales = facing(4.0), torch.tensor([[75.0, 0, -2.8]]), torch.full((1, 3), 5.0)
    keep_off_camera(log_scales, means, view)
    assert not render(
        Gaussians(means, torch.ones(1, 4), log_scales.exp(), torch.ones(1), torch.ones(1, 3)), view
    ).alpha.any()


def test_a_depth_step_costs_its_log_ratio_unless_the_colour_steps_or_nothing_is_there(device):
    depth, grey = torch.ones(8, 10, 1, device=device), torch.zeros(8, 10, 3, device=device)
    depth[:, 4:], solid = np.e, torch.ones_like(depth)
    for unit in (1, 50):
        assert roughness(unit * depth, grey, solid).item() == pytest.approx(1 / 10, rel=1e-4)
    assert roughness(depth, grey + (depth > 1), solid) < 1e-4
    assert roughness(depth, grey, solid * (depth > 1)) == 0


def test_the_surface_prior_grows_with_the_spacing_of_the_photos():
    def prior(spacing, count=5):
        return SurfacePrior.for_capture(torch.zeros(9, 3), [facing(10.0, spacing * i) for i in range(count)])

    assert prior(0.0) is prior(0.3) is prior(1.0, count=1) is None
    assert prior(1.0).spacing == pytest.approx(1.0)
    assert 0 < prior(1.0).strength < prior(1.5).strength < prior(4.0).strength == prior(4.0, count=2).strength == 1


def test_the_surface_prior_fades_a_floater_and_fills_only_opaque_scenes(device):
    def opacity_gradients(means, sizes, opaque):
        count, opacities = len(means), torch.full((len(means),), 0.5, device=device, requires_grad=True)
        fields = torch.tensor(means), torch.ones(count, 4), torch.tensor(sizes)[:, None].repeat(1, 3)
        scene = Gaussians(*(field.to(device) for field in fields), opacities, torch.zeros(count, 3, device=device))
        loss = SurfacePrior(0.1, 1.0).off_photo(partial(render, scene), facing(4.0).to(device), RenderOptions(), opaque)
        return torch.autograd.grad(loss, opacities)[0]

    wall, floater = [0.0, 0.0, 0.0], [0.0, 0.0, -2.0]
    assert opacity_gradients([wall, floater], [3.0, 0.1], opaque=False)[1] > 1e-3
    assert opacity_gradients([wall], [3.0], opaque=False).abs() < 1e-5
    assert opacity_gradients([wall], [3.0], opaque=True) < -0.05
