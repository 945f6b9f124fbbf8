import pytest
import torch

from splat_core.images.resampling import resize
from splatsure_ns.selective.loss import masked_loss
from splatsure_ns.selective.targets import back_projected, trust


def test_back_projection_and_trust_tell_a_faithful_upsampler_from_a_repainting_one():
    truth = resize(torch.rand(24, 24, 3), (48, 48), "sharp-bicubic")
    photo = resize(truth, (12, 12))
    repainted = truth + 0.2 * resize(torch.randn(6, 6, 3), (48, 48), "sharp-bicubic")
    assert trust(truth, photo) == pytest.approx(1)
    assert trust(repainted, photo) == trust(resize(photo, (48, 48), "sharp-bicubic"), photo) == 0
    assert (back_projected(repainted, photo) - truth).abs().mean() < 0.2 * (repainted - truth).abs().mean()
    torch.testing.assert_close(back_projected(truth, photo), truth)


def test_a_large_mask_does_not_weaken_the_loss(device):
    mask = (torch.arange(40, device=device) < 8).expand(40, 40)
    image = torch.full((40, 40, 3), 0.6, device=device, requires_grad=True)
    target = torch.full_like(image, 0.4)
    whole, masked = (masked_loss(image, target, each, 0.0) for each in (None, mask))
    assert masked.item() == pytest.approx(whole.item(), rel=1e-4)
    masked_loss(image, target, mask, 0.5).backward()
    assert image.grad[:, :8].all() and not image.grad[:, 8:].any()
