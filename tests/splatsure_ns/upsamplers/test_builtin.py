from dataclasses import replace

import pytest
import torch

from splatsure_ns.upsamplers import UpsamplerConfig, builtin
from tests.splatsure_ns.upsamplers.helpers import (
    bicubic,
    drawing,
    levels_apart,
    make_photo,
    pixels_of,
    upsample_photos,
)


@pytest.fixture
def config(tmp_path):
    return UpsamplerConfig("builtin", steps=5, cache_dir=tmp_path)


def test_it_beats_bicubic_on_the_originals_that_it_never_saw(config, device):
    photos = [make_photo(seed, 64, 64) for seed in range(6)]
    images = upsample_photos(replace(config, steps=None), photos, 4, device=device)

    def error(pixels):
        return sum(
            (each.float() - pixels_of(drawing(seed, 256, 256))).square().mean() for seed, each in enumerate(pixels)
        )

    gain = 10 * torch.log10(error(bicubic(photo.pixels, 4) for photo in photos) / error(each.pixels for each in images))
    assert gain > 0.5


@pytest.mark.parametrize("scale", [2, 3, 8])
def test_every_scale_with_photos_of_mixed_and_tiny_sizes(config, scale):
    photos = [make_photo(0, 21, 34), make_photo(1, 9, 17), make_photo(2, 1, 5)]
    for photo, image in zip(photos, upsample_photos(config, photos, scale), strict=True):
        assert (image.pixels.float() - bicubic(photo.pixels, scale)).abs().mean() < 3


def test_the_seed_alone_decides_the_result(config, tmp_path):
    def run(folder, seed):
        torch.rand(1)
        state = torch.get_rng_state()
        with torch.no_grad():
            images = upsample_photos(replace(config, cache_dir=tmp_path / folder, seed=seed), [make_photo()], 4)
        assert torch.equal(torch.get_rng_state(), state)
        return images[0].pixels

    assert torch.equal(run("a", 0), run("b", 0))
    assert not torch.equal(run("a", 0), run("a", 1))


def test_masked_pixels_teach_nothing(config):
    mask = torch.ones(24, 160, dtype=torch.bool)
    mask[:, 8:] = False
    photo = make_photo(0, 24, 160, mask)
    spoiled = photo.pixels.clone()
    spoiled[:, 40:] = torch.randint(256, (24, 120, 3))  # Beyond any patch that holds an unmasked pixel.
    first, second = (
        upsample_photos(replace(config, steps=30), [each], 4)[0].pixels[:, :64]
        for each in (photo, replace(photo, pixels=spoiled))
    )
    assert torch.equal(first, second)
    assert levels_apart(first, bicubic(photo.pixels, 4)[:, :64]) > 1


def test_other_tiles_need_no_second_training(config, monkeypatch):
    corner = torch.zeros(44, 60)
    corner[:8, :8] = 1
    upsample_photos(config, [make_photo()], 4, lambda index: corner)
    monkeypatch.delattr(builtin, "_train")
    assert upsample_photos(config, [make_photo()], 4)[0].valid.all()
