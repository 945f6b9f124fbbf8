from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from scipy.ndimage import gaussian_filter

from scripts.train_upsampler import compressed
from splat_core.capture.pixels import Pixels
from splatsure_ns.photos.estimation import estimate_flaws
from splatsure_ns.photos.flaws import Flaws, Jpeg, luma
from tests.splatsure_ns.upsamplers.helpers import drawing, pixels_of


def photo(seed, blur=0.0):
    large = drawing(seed, 384, 512).filter(ImageFilter.GaussianBlur(4 * blur))
    return large.resize((128, 96), Image.Resampling.BICUBIC)


def estimate(images, path=Path("photo.png"), mask=None):
    return estimate_flaws([(path, Pixels(pixels_of(image), mask=mask)) for image in images])


def test_blur_is_scipys_gaussian_filter(device):
    image = torch.rand(3, 21, 34)
    blurred = Flaws(1.0).blurred(image.to(device), torch.tensor([3.0, 1.25, 0.0], device=device))
    expected = gaussian_filter(image.numpy(), (0, 1.5, 2.0), mode="nearest")
    np.testing.assert_allclose(blurred.cpu(), expected, atol=2e-3)


def test_colour_blur_leaves_brightness_sharp():
    image = torch.rand(3, 20, 20)
    blurred = Flaws(jpeg=Jpeg((), subsampling=2)).blurred(image)
    torch.testing.assert_close(luma(blurred), luma(image))
    expected = gaussian_filter((image[0] - image[2]).numpy(), 1.0, mode="nearest")
    np.testing.assert_allclose(blurred[0] - blurred[2], expected, atol=2e-3)


@pytest.mark.parametrize("blur", [0.0, 0.6, 1.0, 2.0])
def test_the_estimate_is_near_the_true_blur_and_never_over_it(blur):
    assert 0.7 * blur <= estimate([photo(seed, blur) for seed in range(4)]).blur <= blur


def test_a_masked_caption_does_not_pass_for_sharpness():
    image, mask = np.array(photo(0, 1.0)), torch.ones(96, 128, dtype=torch.bool)
    image[:40], mask[:40] = 255 * (np.arange(128)[:, None] // 6 % 2), False
    assert estimate([image]).blur == 0 and estimate([image], mask=mask).blur > 0.7


@pytest.mark.parametrize("size", [(1, 1), (3, 40), (64, 64)])
def test_blank_and_tiny_photos_have_no_flaws(size):
    assert estimate([Image.new("RGB", size, "gray")]) == Flaws()


def test_noise_is_measured_beside_edges():
    noisy = (np.array(photo(0)) + np.random.default_rng(0).normal(0, 4, (96, 128, 3))).round().clip(0, 255)
    assert 255 * estimate([noisy.astype(np.uint8)]).noise == pytest.approx(4, rel=0.2)


def test_compression_is_the_files_own_unless_it_was_shrunk_away(tmp_path):
    photo(0).save(path := tmp_path / "photo.jpg", quality=40)
    flaws, saved = estimate([Image.open(path)], path), pixels_of(Image.open(path))
    again = compressed(pixels_of(photo(0)).permute(2, 0, 1)[None] / 255, flaws.jpeg)
    torch.testing.assert_close(again[0].permute(1, 2, 0), saved / 255)
    assert flaws.color_blur > 0
    shrunk = estimate([Image.open(path).reduce(2)], path)
    assert (shrunk.jpeg, shrunk.color_blur) == (None, 0)
