from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from rosplat_ns.backbones.sweep import SweepBackbone, load_sweep, save_sweep
from rosplat_ns.backbones.sweep.shapes import footprints
from rosplat_ns.backbones.sweep.weights import SHIPPED_WEIGHTS
from rosplat_ns.inputs.images import pose_images
from rosplat_ns.options import LossConfig
from rosplat_ns.prediction import predict, predict_gaussians
from rosplat_ns.training.loss import Target, rosplat_loss
from scripts.pretraining.random_scenes import Chance, random_scene, random_views
from splat_core.errors import UserError
from splat_core.photometric.metrics import psnr
from splat_core.render import render
from splat_core.scenes.raycast import RayCaster
from splat_core.scenes.scene import Scene, Shape, Solid, rotation_matrices
from tests.rosplat_ns.scenes import moved, room, room_inputs, room_view, unproject, with_mask

TARGET = room_view(0.02)


@pytest.fixture(scope="module")
def shipped():
    return load_sweep().requires_grad_(False)


def picture(gaussians, view=TARGET):
    return render(gaussians, view.to(gaussians.means.device)).color.detach().clamp(0, 1).cpu()


def test_geometry_alone_beats_copying_and_the_shipped_weights_find_better_depth(device):
    """The room is not among the training scenes."""
    inputs, truth = room_inputs(device=device), room().color(TARGET)
    with torch.no_grad():
        untrained, trained = (predict(backbone.to(device), inputs) for backbone in (SweepBackbone(), load_sweep()))
    copied = psnr(inputs.images[1].permute(1, 2, 0).cpu(), truth)
    errors = []
    for prediction in (untrained, trained):
        assert psnr(picture(prediction.gaussians), truth) > copied + 4
        errors.append((prediction.pixels.depth[1].cpu() / room().depth(room_view(-0.13)) - 1).abs().median())
    assert errors[1] < 0.7 * errors[0]
    assert SHIPPED_WEIGHTS.stat().st_size < 5e6


@torch.no_grad()
def test_training_gave_better_pictures_and_small_depth_errors_on_scenes_that_it_never_saw(shipped):
    """Not on the room, whose checks and bricks defeat the matching. Training's seeds start at a million."""
    gains, errors = [], []
    for chance in map(Chance, range(6)):
        views = random_views(chance, 5, 96, 72, arc=25)
        caster, target = RayCaster(random_scene(chance, views)), views.pop(2)
        depth = torch.stack([caster.depth(view) for view in views])
        ranges = torch.stack([0.65 * depth.amin((1, 2)), 3 * depth.amax((1, 2))], dim=1)
        inputs = pose_images([caster.color(view) for view in views], views, ranges, (96, 72))
        trained, untrained = (predict(backbone, inputs) for backbone in (shipped, SweepBackbone()))
        better, worse = (psnr(picture(each.gaussians, target), caster.color(target)) for each in (trained, untrained))
        gains.append(better - worse)
        errors.append((trained.pixels.depth / depth - 1).abs().median())
    assert min(gains) > 0 and sum(gains) / 6 > 1.5
    assert sum(errors) / 6 < 0.02


@pytest.mark.parametrize("scale", [0.1, 1000.0])
def test_scale_and_orientation_do_not_matter(shipped, scale):
    inputs = room_inputs()
    change = scale, rotation_matrices(torch.tensor([[2.0, -1.0, 1.5]]))[0], scale * torch.tensor([3.0, -1.0, 2.0])
    other = replace(
        inputs, world_to_camera=moved(inputs.world_to_camera, *change), depth_range=scale * inputs.depth_range
    )
    view = room_view(0.9)
    there = picture(
        predict(shipped, other).gaussians, replace(view, world_to_camera=moved(view.world_to_camera, *change))
    )
    assert psnr(there, picture(predict(shipped, inputs).gaussians, view)) > 45


def test_the_order_of_the_views_does_not_matter(shipped):
    forward, shuffled = (predict(shipped, room_inputs(order)) for order in ((-0.4, 0.1, 0.3), (0.3, -0.4, 0.1)))
    assert psnr(picture(forward.gaussians), picture(shuffled.gaussians)) > 45


def test_masked_pixels_give_no_gaussians_and_change_nothing(device):
    inputs = with_mask(room_inputs(device=device), slice(11, 30), slice(21, 50))
    spoiled = replace(inputs, images=inputs.images.where(inputs.masks[:, None], torch.rand_like(inputs.images)))
    backbone = load_sweep().to(device).requires_grad_(False)
    first, second = predict(backbone, inputs), predict(backbone, spoiled)
    assert inputs.masks.flatten()[first.normalizer.kept].all()
    for name, values in vars(first.gaussians).items():
        torch.testing.assert_close(values, getattr(second.gaussians, name), rtol=0, atol=0)


def test_the_backdrop_colours_what_no_view_saw_and_hides_nothing(shipped):
    prediction = predict(shipped, room_inputs())
    aside = replace(
        room_view(1.3), intrinsics=room_view(1.3).intrinsics * torch.tensor([[0.6, 1, 1], [1, 0.6, 1], [1, 1, 1]])
    )
    assert render(prediction.surface, aside).alpha.mean() < 0.8
    assert render(prediction.gaussians, aside).alpha.min() > 0.9
    assert (
        psnr(picture(prediction.gaussians, aside), room().color(aside))
        > psnr(picture(prediction.surface, aside), room().color(aside)) + 4
    )
    assert (
        psnr(picture(prediction.gaussians), room().color(TARGET))
        > psnr(picture(prediction.surface), room().color(TARGET)) - 0.1
    )


def test_a_cut_out_object_gets_no_backdrop(shipped):
    inputs = with_mask(room_inputs(), slice(11, 50), slice(21, 60))
    assert len(predict(shipped, inputs).backdrop) > 0
    assert len(predict(shipped, replace(inputs, masks=~inputs.masks)).backdrop) == 0


def test_an_eightfold_render_has_few_holes(shipped):
    surface = predict(shipped, room_inputs()).surface
    small, large = (render(surface, TARGET.resized(84 * zoom, 60 * zoom)).alpha[..., 0] for zoom in (1, 8))
    covered = F.interpolate(small[None, None], scale_factor=8)[0, 0] >= 0.9
    assert covered.float().mean() > 0.95 and (covered & (large < 0.9)).float().mean() < 0.005


def test_footprints_span_the_steps_between_neighbouring_points():
    wall = Solid(Shape.BOX, (0, 1, 0), (20, 0.1, 20), 0, turn=(0.3, 0.1, 0.4))
    depth = RayCaster(Scene.of([wall], [torch.ones(3, 64, 64)], room_view(0, 8, 8), 1.0)).depth(room_view(0.3))[None]
    inputs = room_inputs([0.3])
    quats, sides = footprints(inputs.cameras, depth)
    points = unproject(inputs, depth).view(60, 84, 3)
    for row, column in ((5, 7), (30, 40), (50, 75)):
        across, down = (
            points[row, column + 1] - points[row, column - 1],
            points[row + 1, column] - points[row - 1, column],
        )
        steps, quat = torch.stack([across, down], dim=1) / 2, F.normalize(quats[0, :, row, column], dim=0)
        rotation = rotation_matrices(2 * quat[0].acos() * F.normalize(quat[None, 1:]))[0]
        axes = rotation[:, :2] * sides[0, :, row, column] * depth[0, row, column]
        assert (axes @ axes.T - steps @ steps.T).norm() < 0.03 * (steps @ steps.T).norm()


def test_the_loss_reaches_the_head_and_the_depth_network(device):
    backbone, view = load_sweep().to(device), room_view(0, 33, 25)
    inputs, target = (
        room_inputs((-0.2, 0.1, 0.2), device, 33, 25),
        Target(view.to(device), room().color(view).to(device)),
    )
    with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
        losses = rosplat_loss(predict(backbone, inputs), [target], LossConfig(0.05, 0))
    losses.total.backward()
    gradients = {name: weight.grad for name, weight in backbone.named_parameters() if weight.grad is not None}
    assert all(gradient.isfinite().all() for gradient in gradients.values())
    assert gradients["depth.encoder.stages.0.0.weight"].any() and gradients["head.outputs.sharpen.weight"].any()


def test_one_call_needs_only_photos_and_cameras():
    views = [room_view(x, 128, 96) for x in (-0.3, -0.1, 0.3)]
    gaussians = predict_gaussians([(room().color(view) * 255).byte() for view in views], views)
    target = room_view(0.1, 128, 96)
    truth = room().color(target)
    assert psnr(picture(gaussians, target), truth) > psnr(room().color(views[1]), truth) + 4
    with pytest.raises(UserError, match="2 images and 3 cameras"):
        predict_gaussians([torch.zeros(8, 8, 3)] * 2, views)


def test_weights_survive_saving_and_other_files_are_refused(shipped, tmp_path):
    save_sweep(shipped, tmp_path / "mine.safetensors")
    torch.testing.assert_close(load_sweep(tmp_path / "mine.safetensors").state_dict(), shipped.state_dict())
    save_file({"weight": torch.ones(1)}, tmp_path / "other.safetensors")
    (tmp_path / "text").write_text("not weights")
    for name in ("other.safetensors", "text", "missing"):
        with pytest.raises(UserError, match=name):
            load_sweep(tmp_path / name)
