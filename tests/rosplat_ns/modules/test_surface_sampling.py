import pytest
import torch
import torch.nn.functional as F

from rosplat_ns.backbones.sweep import SweepBackbone
from rosplat_ns.modules.surface_sampling import depth_normals, plane_sections
from rosplat_ns.options import LossConfig
from rosplat_ns.prediction import predict
from rosplat_ns.training import loss
from rosplat_ns.training.loss import Target, rosplat_loss
from splat_core.geometry.cameras import CameraBatch
from splat_core.render import render
from splat_core.scenes.raycast import RayCaster
from splat_core.scenes.scene import Scene, Shape, Solid, rotation_matrices
from tests.rosplat_ns.scenes import WallBackbone, room, room_inputs, room_view, wall_inputs, wall_view

NO_LPIPS = LossConfig(lpips_weight=0)


def wall_target(device="cpu", **changes):
    """Its pixels fall at all phases between the inputs'."""
    return Target(wall_view(0.07, 19).to(device), torch.full((19, 19, 3), 0.8, device=device), **changes)


def test_sections_equal_the_3d_gaussian_on_the_plane(device):
    turns, scales = torch.randn(200, 3), 1e-3 * torch.randn(200, 3).exp()
    angles, normals = turns.norm(dim=1, keepdim=True), F.normalize(torch.randn(200, 3), dim=1)
    quats = 3 * torch.cat([(angles / 2).cos(), (angles / 2).sin() * turns / angles], dim=1)
    axes = plane_sections(quats.to(device), scales.to(device), normals.to(device)).cpu()
    whitened = rotation_matrices(turns).mT @ axes / scales[..., None]
    torch.testing.assert_close(whitened.mT @ whitened, torch.eye(2).expand(200, 2, 2), atol=1e-3, rtol=0)
    assert (normals[:, None] @ F.normalize(axes, dim=1)).abs().max() < 1e-3


def test_normals_are_those_of_a_slanted_wall():
    wall = Solid(Shape.BOX, (0, 1, 0), (20, 0.1, 20), 0, turn=(0.3, 0.1, 0.4))
    scene = Scene.of([wall], [torch.ones(3, 64, 64)], room_view(0, 8, 8), 1.0)
    depth = RayCaster(scene).depth(room_view(0.3))
    normals = depth_normals(CameraBatch.of([room_view(0.3)]), depth[None])
    assert (normals @ scene.rotations[0, :, 1]).abs().min() > 0.999


@pytest.mark.parametrize("weight", [0.05, 0.0])
def test_the_branch_grows_undersized_gaussians_until_the_holes_close(weight, device):
    """The ordinary loss is nearly content with them, since dilation hides the holes at its own size."""
    backbone, inputs = WallBackbone(opacity=0.97, size=0.2).to(device), wall_inputs([0.0, 0.21], device)

    def holes():
        scene = predict(backbone, inputs).surface
        return (render(scene, wall_view(0.07, 8 * 24).to(device)).alpha[32:-32, 32:-32] < 0.9).float().mean()

    assert holes() > 0.5
    inner = F.pad(torch.ones(13, 13, dtype=torch.bool, device=device), (3, 3, 3, 3))
    optimizer = torch.optim.Adam(backbone.parameters(), 0.1)
    for _ in range(25):
        optimizer.zero_grad()
        rosplat_loss(
            predict(backbone, inputs), [wall_target(device, mask=inner)], LossConfig(weight, 0)
        ).total.backward()
        optimizer.step()
    assert holes() < 0.005 if weight else holes() > 0.5


def test_only_scales_and_the_auxiliary_opacity_get_the_branch_s_gradient(device):
    def reached(part):
        backbone = WallBackbone(size=0.3).to(device)
        prediction = predict(backbone, wall_inputs([0.0, 0.21], device))
        getattr(rosplat_loss(prediction, [wall_target(device)], NO_LPIPS), part).backward()
        return {name for name, raw in backbone.raw.items() if raw.grad is not None and raw.grad != 0}

    assert reached("surface") == {"size", "auxiliary"}
    assert reached("render") == {"size", "depth", "opacity", "turn", "color"}


def test_the_same_holds_for_the_sweep_s_raw_outputs():
    backbone, view = SweepBackbone(), room_view(0, 32, 24)
    prediction = predict(backbone, room_inputs((-0.2, 0.2), width=32, height=24))
    rosplat_loss(prediction, [Target(view, room().color(view))], NO_LPIPS).surface.backward()
    reached = {name for name, raw in backbone.named_parameters() if raw.grad is not None and raw.grad.any()}
    assert {name.rsplit(".", 1)[0] for name in reached} == {"head.outputs.size", "head.outputs.auxiliary"}


def test_the_loss_adds_its_terms_and_crops_for_lpips(monkeypatch):
    shapes = []
    monkeypatch.setattr(loss, "lpips_distances", lambda ours, _: shapes.extend(x.shape for x in ours) or torch.ones(2))
    prediction = predict(WallBackbone(), wall_inputs([0.0, 0.21]), backdrop=False)
    target, background = Target(wall_view(0.5, 100), torch.rand(100, 100, 3)), torch.tensor([0.1, 0.5, 0.9])
    plain = rosplat_loss(prediction, [target], LossConfig(0.2, 0), background)
    assert not shapes
    drawn = render(prediction.gaussians, target.view)
    torch.testing.assert_close(plain.render, F.mse_loss(drawn.color + (1 - drawn.alpha) * background, target.image))
    full = rosplat_loss(prediction, [target], LossConfig(0.2, 0.1), background)
    torch.testing.assert_close(full.total, plain.total + 0.1 + 0.2 * 0.1)
    assert shapes == [(96, 96, 3)] * 2


def test_masked_target_pixels_do_not_count():
    prediction, mask = predict(WallBackbone(), wall_inputs([0.0, 0.21])), torch.rand(19, 19) > 0.5
    clean = wall_target(mask=mask)
    spoiled = Target(clean.view, clean.image.where(mask[..., None], 0), mask)
    assert rosplat_loss(prediction, [clean], NO_LPIPS).total == rosplat_loss(prediction, [spoiled], NO_LPIPS).total


def test_without_its_mask_the_branch_s_loss_counts_what_no_input_saw():
    prediction = predict(WallBackbone(), wall_inputs([0.0, 0.21]), backdrop=False)
    target = Target(wall_view(1.0, 19), torch.full((19, 19, 3), 0.8))
    masked, whole = (rosplat_loss(prediction, [target], LossConfig(1, 0, mask)).surface for mask in (True, False))
    torch.testing.assert_close(whole, F.mse_loss(prediction.surfels().render(target.view).color, target.image))
    assert whole > masked + 0.1
