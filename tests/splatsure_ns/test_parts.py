"""The smaller pieces of the method, each against a law or a known scene."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial import KDTree

from splat_core.capture.pixels import Pixels
from splat_core.gaussians import Gaussians
from splat_core.images.resampling import enlarge, shrink
from splat_core.render import RenderOptions, render
from splatsure_ns.selective.loss import masked_loss
from splatsure_ns.selective.targets import back_projected, trust
from splatsure_ns.training.clearance import Clearance, keep_off_camera
from splatsure_ns.training.dense_seeds import with_gaps_filled
from splatsure_ns.training.densification import Densifier, Refinement
from splatsure_ns.training.smoothing import pixel_sizes, smoothed
from splatsure_ns.training.stages import Stage
from splatsure_ns.training.surface_prior import SurfacePrior, roughness
from tests.splat_core.render.dense import some_gaussians
from tests.splatsure_ns.selective.test_fidelity import facing


@pytest.mark.parametrize("scale", [2, 3, 4, 8])
@pytest.mark.parametrize(("how", "resample"), [("area", Image.Resampling.BOX), ("bicubic", Image.Resampling.BICUBIC)])
def test_shrinking_matches_pillow(device, scale, how, resample):
    image = torch.rand(7 * scale, 9 * scale, 3)
    expected = np.dstack(
        [Image.fromarray(plane).resize((9, 7), resample) for plane in image.numpy().transpose(2, 0, 1)]
    )
    image, pull = image.to(device).requires_grad_(), torch.rand(7, 9, 3, device=device)
    small = shrink(image, scale, how)
    np.testing.assert_allclose(small.detach().cpu(), expected, atol=1e-5)
    (gradient,) = torch.autograd.grad(small, image, pull)
    other = torch.rand_like(image)  # The gradient of a linear map is its transpose.
    assert (gradient * other).sum().item() == pytest.approx((shrink(other, scale, how) * pull).sum().item(), rel=1e-4)


def test_back_projection_and_trust_tell_a_faithful_upsampler_from_a_repainting_one():
    truth = enlarge(torch.rand(24, 24, 3), 2, "bicubic")
    photo = shrink(truth, 4, "bicubic")
    repainted = truth + 0.2 * enlarge(torch.randn(6, 6, 3), 8, "bicubic")
    assert trust(truth, photo) == pytest.approx(1)
    assert trust(repainted, photo) == trust(enlarge(photo, 4, "bicubic"), photo) == 0
    assert (back_projected(repainted, photo) - truth).abs().mean() < 0.2 * (repainted - truth).abs().mean()
    torch.testing.assert_close(back_projected(truth, photo), truth)


def test_a_large_mask_does_not_weaken_the_loss(device):
    pixels = Pixels(torch.full((40, 40, 3), 100, dtype=torch.uint8))
    mask = (torch.arange(40) < 8).expand(40, 40)
    image, black = torch.full((40, 40, 3), 0.6, device=device, requires_grad=True), torch.zeros(3, device=device)
    whole, masked = (masked_loss(image, p.to(device), black, 0.0) for p in (pixels, replace(pixels, mask=mask)))
    assert masked.item() == pytest.approx(whole.item(), rel=1e-4)
    masked_loss(image, replace(pixels, mask=mask).to(device), black, 0.5).backward()
    assert image.grad[:, :8].all() and not image.grad[:, 8:].any()


def test_the_3d_filter_keeps_each_gaussians_mass_and_follows_the_closest_camera():
    scene = some_gaussians()
    blurred = smoothed(scene, torch.full((len(scene), 1), 0.01))
    torch.testing.assert_close(blurred.opacities * blurred.scales.prod(1), scene.opacities * scene.scales.prod(1))
    assert blurred.scales.min() >= 0.1
    sizes = pixel_sizes(torch.tensor([[0, 0, 0.0], [2, 0, 0], [0, 0, -9]]), [facing(2), facing(5)])
    torch.testing.assert_close(sizes, torch.tensor([2, 5, 5]) / 64)


def test_the_clearance_is_half_the_distance_to_the_scene():
    clearance = Clearance(torch.randn(200, 3) * torch.tensor([0.1, 0.1, 0]), [facing(4)])
    assert clearance.contains(torch.tensor([[0, 0, -2.1], [0, 0, -1.9], [1.9, 0, -4]])).tolist() == [True, False, True]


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
        loss = SurfacePrior(0.1, 1.0).off_photo(scene, facing(4.0).to(device), RenderOptions(), opaque)
        return torch.autograd.grad(loss, opacities)[0]

    wall, floater = [0.0, 0.0, 0.0], [0.0, 0.0, -2.0]
    assert opacity_gradients([wall, floater], [3.0, 0.1], opaque=False)[1] > 1e-3
    assert opacity_gradients([wall], [3.0], opaque=False).abs() < 1e-5
    assert opacity_gradients([wall], [3.0], opaque=True) < -0.05


def test_new_seeds_lie_on_the_surfaces_that_sparse_points_missed(device):
    from splat_core.scenes.raycast import RayCaster
    from splat_core.scenes.still_life import still_life, still_life_views

    caster, views = RayCaster(still_life()), still_life_views(12, 64, 48)

    def surface(view):
        y, x = torch.meshgrid(torch.arange(view.height) + 0.5, torch.arange(view.width) + 0.5, indexing="ij")
        rays = torch.stack([x, y, torch.ones_like(x)], -1) @ view.intrinsics.inverse().T @ view.world_to_camera[:3, :3]
        return (view.position + rays * caster.depth(view)[..., None]).flatten(0, 1)

    truth = torch.cat([surface(view) for view in views])
    table = truth[(truth[:, :2].abs() < 0.5).all(1)][::40]
    photos = [(view.to(device), Pixels(caster.color(view).mul(255).byte()).to(device)) for view in views]
    filled, _ = with_gaps_filled((table, torch.zeros_like(table, dtype=torch.uint8)), photos)
    before, after = (KDTree(points).query(truth)[0].mean() for points in (table, filled))
    assert torch.equal(filled[: len(table)], table)
    assert after < 0.2 * before
    assert np.median(KDTree(truth).query(filled[len(table) :])[0]) < 0.08


def test_densification_spends_its_budget_on_the_largest_gradients(device):
    values = {
        "means": torch.arange(6.0)[:, None].repeat(1, 3),
        "scales": torch.tensor([1e-3, 1e-3, 0.1, 1e-3, 1e-3, 1e-3]).log()[:, None].repeat(1, 3),
        "quats": torch.ones(6, 4),
        "opacities": torch.tensor([[2.0], [2], [2], [-9], [2], [2]]),
    }
    parameters = torch.nn.ParameterDict(values).to(device)
    optimizers = {name: torch.optim.Adam([parameter], fused=True) for name, parameter in parameters.items()}
    densifier = Densifier()
    densifier.reset(parameters["means"])
    densifier.gradient_sums += torch.tensor([0.0, 3, 4, 9, 2, 9], device=device)
    doomed = torch.arange(6, device=device) == 5
    densifier.refine(parameters, optimizers, Refinement(1.0, 0.01, 1.0, 0.1, 1.0, 1.0, budget=6), doomed)
    assert parameters["means"][:, 0].round().sort().values.tolist() == [0, 1, 1, 2, 2, 4]
    assert parameters["scales"].exp().max().item() == pytest.approx(0.1 / 1.6)
    assert all(optimizers[name].param_groups[0]["params"][0] is parameters[name] for name in values)


def test_a_full_length_stage_keeps_splatfactos_schedule():
    stage = Stage.at(40_000, 30_000, 60_000)
    assert stage.scaled(500) == 500 and stage.progress(45_000) == 0.5
    assert {stage.rate_factor(group, 40_000) for group in ("means", "scales", "opacities")} == {1}
