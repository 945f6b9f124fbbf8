import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from splat_core.images.resampling import resize


@pytest.mark.parametrize("scale", [2, 3, 4, 8])
@pytest.mark.parametrize(("how", "resample"), [("area", Image.Resampling.BOX), ("bicubic", Image.Resampling.BICUBIC)])
def test_shrinking_matches_pillow(device, scale, how, resample):
    image = torch.rand(7 * scale, 9 * scale, 3)
    expected = np.dstack(
        [Image.fromarray(plane).resize((9, 7), resample) for plane in image.numpy().transpose(2, 0, 1)]
    )
    image, pull = image.to(device).requires_grad_(), torch.rand(7, 9, 3, device=device)
    small = resize(image, (9, 7), how)
    np.testing.assert_allclose(small.detach().cpu(), expected, atol=1e-5)
    (gradient,) = torch.autograd.grad(small, image, pull)
    other = torch.rand_like(image)  # The gradient of a linear map is its transpose.
    assert (gradient * other).sum().item() == pytest.approx((resize(other, (9, 7), how) * pull).sum().item(), rel=1e-4)


def test_the_sharp_filter_is_opencvs():
    image = torch.rand(7, 9, 3)
    expected = cv2.resize(image.numpy(), (36, 28), interpolation=cv2.INTER_CUBIC)
    np.testing.assert_allclose(resize(image, (36, 28), "sharp-bicubic"), expected, atol=1e-5)
