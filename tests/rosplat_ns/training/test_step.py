"""A batch's gradient, on each device and in mixed precision. Needs no nerfstudio."""

import pytest
import torch

from rosplat_ns.backbones.sweep import load_sweep
from rosplat_ns.data.sample import Sample
from rosplat_ns.inputs.images import pose_images
from rosplat_ns.options import LossConfig, NormalizationConfig
from rosplat_ns.training.step import SampleLoss, batch_losses
from splat_core.capture.pixels import Pixels
from splat_core.errors import UserError
from splat_core.view import View
from tests.rosplat_ns.wall import Flat, wall_colors


def wall_sample(phase):
    views, intrinsics = [], torch.tensor([[60.0, 0, 32], [0, 60, 24], [0, 0, 1]])
    for x in (-0.3, 0.3, 0.0):
        views.append(View(torch.eye(4), intrinsics, 64, 48))
        views[-1].world_to_camera[0, 3] = x
    images = [wall_colors(view.world_to_camera, intrinsics, 64, 48, phase) for view in views]
    inputs = pose_images(images[:2], views[:2], torch.tensor([[2.0, 8]] * 2), (64, 48))
    return Sample(inputs, [(views[2], Pixels((images[2] * 200).byte()))])


def gradient(samples, device, mixed=False):
    """As nerfstudio's trainer computes it."""
    module = SampleLoss(load_sweep(), NormalizationConfig(), LossConfig(lpips_weight=0), None).to(device)
    scaler = torch.amp.GradScaler(device.type, init_scale=1024.0, enabled=mixed)
    with torch.autocast(device.type, enabled=mixed):
        losses = batch_losses(module, [sample.to(device) for sample in samples], torch.zeros(3, device=device), scaler)
    scaler.scale(losses.total).backward()
    values = [parameter.grad.flatten() for parameter in module.parameters() if parameter.grad is not None]
    return losses.total.item(), torch.cat(values) / scaler.get_scale()


def test_a_batch_gives_the_mean_of_its_samples_gradients(device):
    samples = [wall_sample(phase) for phase in (0, 1, 2)]
    loss, together = gradient(samples, device)
    losses, apart = zip(*(gradient([sample], device) for sample in samples), strict=True)
    assert abs(loss - sum(losses) / 3) < 1e-3 * loss
    assert (together - sum(apart) / 3).norm() < 1e-2 * together.norm()


def test_mixed_precision_gives_nearly_the_same_gradient(device):
    samples = [wall_sample(phase) for phase in (0, 1)]
    (loss, full), (mixed_loss, mixed) = (gradient(samples, device, mixed) for mixed in (False, True))
    assert abs(mixed_loss - loss) < 0.05 * loss
    assert (mixed - full).norm() < 0.3 * full.norm()


def test_divergence_ends_with_a_message(device):
    sample = wall_sample(0)
    sample.inputs.depth_range[0] = torch.nan  # Which this backbone turns into its depth.
    with pytest.raises(UserError, match="diverged"):
        SampleLoss(Flat(), NormalizationConfig(), LossConfig(), None).to(device)(
            sample.to(device), torch.zeros(3, device=device)
        )
