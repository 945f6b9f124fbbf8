import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from splat_core.photometric import photometric_loss, tensors
from splat_core.photometric.metrics import psnr, ssim


def textbook_loss(x, y, ssim_weight, weights):
    """Float64, a 2D window, five moments and autograd."""
    x, y = x.double().permute(2, 0, 1)[:, None], y.double().permute(2, 0, 1)[:, None]
    bell = (-(torch.arange(-5, 6).double() ** 2) / 4.5).exp()
    window = torch.outer(bell, bell) / bell.sum() ** 2
    mx, my, xx, yy, xy = (torch.conv2d(m, window[None, None], padding=5) for m in (x, y, x * x, y * y, x * y))
    similarity = (2 * mx * my + 1e-4) * (2 * (xy - mx * my) + 9e-4)
    similarity = similarity / ((mx**2 + my**2 + 1e-4) * (xx - mx**2 + yy - my**2 + 9e-4))
    return (weights * ((1 - ssim_weight) * (x - y).abs() + ssim_weight * (1 - similarity))).mean()


def noisy_pair(height, width):
    target = torch.rand(height, width, 3)
    return (target + 0.2 * torch.randn(height, width, 3)).clamp(0, 1), target


@pytest.mark.parametrize("size", [(1, 1), (3, 40), (37, 16), (50, 71)])
@pytest.mark.parametrize("weighted", [False, True])
def test_loss_and_gradient_match_the_textbook(backend, size, weighted):
    device = backend.device
    image, target = noisy_pair(*size)
    weights = torch.rand(size) if weighted else torch.ones(size)
    image.requires_grad_()
    expected = textbook_loss(image, target, 0.3, weights)
    loss = photometric_loss(image.to(device), target.to(device), 0.3, weights.to(device) if weighted else None)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
    ours, theirs = (torch.autograd.grad(2 * value, image)[0] for value in (loss, expected))
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_the_torch_form_matches_the_textbook_on_a_cpu_too():
    image, target = noisy_pair(20, 30)
    weights = torch.rand(20, 30)
    total, gradient = tensors.loss_and_gradient(image.permute(2, 0, 1), target.permute(2, 0, 1), weights, 0.2)
    expected = textbook_loss(image.requires_grad_(), target, 0.2, weights) * image.numel()
    assert total.item() == pytest.approx(expected.item(), rel=1e-4)
    torch.testing.assert_close(gradient.permute(1, 2, 0), torch.autograd.grad(expected, image)[0], atol=1e-4, rtol=1e-3)


def test_metrics_match_scikit_image(device):
    image, target = noisy_pair(40, 50)
    a, b = image.numpy(), target.numpy()
    expected = structural_similarity(
        a, b, data_range=1, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    assert ssim(image.to(device), target.to(device)).item() == pytest.approx(expected, abs=1e-4)
    assert psnr(image.to(device), target.to(device)).item() == pytest.approx(peak_signal_noise_ratio(b, a), abs=1e-3)
