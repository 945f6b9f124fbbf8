import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from skimage import data

from splatsure_ns.photos.flaws import CLEAN, Flaws, Jpeg
from splatsure_ns.upsamplers import UpsamplerConfig, choose_upscaler
from tests.splatsure_ns.upsamplers.helpers import bicubic, levels_apart, make_photo, pixels_of, upsample_photos

PORTRAIT = Image.fromarray(data.astronaut()[:256, 100:356])


@pytest.fixture
def config(tmp_path):
    return UpsamplerConfig("builtin", cache_dir=tmp_path)


def gain_over_bicubic(config, small, flaws, device="cpu"):
    """In dB, against the portrait. The network has only ever seen generated pictures."""
    photo = replace(make_photo(), pixels=pixels_of(small))
    ours = choose_upscaler(config, [photo], PORTRAIT.width // small.width, device, flaws).whole(0)
    plain = pixels_of(small.resize(PORTRAIT.size, Image.Resampling.BICUBIC))
    errors = [(image.float() - pixels_of(PORTRAIT)).square().mean() for image in (plain, ours)]
    return 10 * torch.log10(errors[0] / errors[1])


@pytest.mark.parametrize("side", [32, 64, 128])
def test_it_beats_bicubic_on_a_real_photo(config, device, side):
    assert gain_over_bicubic(config, PORTRAIT.resize((side, side), Image.Resampling.BICUBIC), CLEAN, device) > 0.5


def test_it_undoes_the_flaws_that_it_is_told_of(config):
    blurred = PORTRAIT.filter(ImageFilter.GaussianBlur(2.4)).resize((64, 64), Image.Resampling.BICUBIC)
    noisy = np.array(blurred) + np.random.default_rng(0).normal(0, 2, (64, 64, 3))
    Image.fromarray(noisy.round().clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=75)
    small = Image.open(file)
    told = gain_over_bicubic(config, small, Flaws(0.5, 0.002, Jpeg.of(small)))  # Estimates read low.
    assert told > 0.7 and told > gain_over_bicubic(config, small, CLEAN) + 0.5


def test_flaws_past_its_training_count_as_the_worst_that_it_knows(config):
    worst, worse = (
        choose_upscaler(config, [make_photo()], 4, "cpu", flaws).whole(0)
        for flaws in (Flaws(2.0, noise=0.04), Flaws(8.0, noise=0.5))
    )
    assert torch.equal(worst, worse)


@pytest.mark.parametrize("scale", [2, 3, 8])
def test_every_scale_with_photos_of_mixed_and_tiny_sizes(config, scale):
    photos = [make_photo(0, 21, 34), make_photo(1, 9, 17), make_photo(2, 1, 5)]
    for photo, image in zip(photos, upsample_photos(config, photos, scale), strict=True):
        shrunk = Image.fromarray(image.pixels.numpy()).resize(photo.pixels.shape[1::-1], Image.Resampling.BICUBIC)
        assert image.pixels.shape == bicubic(photo.pixels, scale).shape
        assert (pixels_of(shrunk).float() - photo.pixels).abs().mean() < 3


def test_it_leaves_no_trace_in_the_random_numbers_and_takes_none(config, tmp_path):
    def run(folder):
        torch.rand(1)
        state = torch.get_rng_state()
        images = upsample_photos(replace(config, cache_dir=tmp_path / folder), [make_photo()], 4)
        assert torch.equal(torch.get_rng_state(), state)
        return images[0].pixels

    assert torch.equal(run("a"), run("b"))


def test_tiles_leave_no_seam(config):
    whole, tiled = (
        upsample_photos(replace(config, tile_size=size), [make_photo(0, 64, 96)], 4)[0].pixels for size in (512, 48)
    )
    assert levels_apart(whole, tiled) <= 6
