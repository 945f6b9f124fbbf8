import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from splat_core.errors import UserError
from splatsure_ns.upsamplers import UpsamplerConfig
from splatsure_ns.upsamplers.interface import to_images
from splatsure_ns.upsamplers.stablesr.autoencoder import CfwAutoencoder
from splatsure_ns.upsamplers.stablesr.releases import RELEASES
from splatsure_ns.upsamplers.stablesr.unet import SftUnet
from splatsure_ns.upsamplers.stablesr.upsampler import StableSrUpsampler
from tests.splatsure_ns.upsamplers.helpers import (
    bicubic,
    check_upsampler,
    drawing,
    levels_apart,
    make_photo,
    pixels_of,
    upsample_photos,
    with_room_for_batches,
)


@pytest.fixture
def config(tiny_folder, tmp_path):
    return UpsamplerConfig("stablesr-turbo", stablesr_dir=tiny_folder, cache_dir=tmp_path, latent_tile=8, steps=2)


def coarse(pixels):
    return F.adaptive_avg_pool2d(to_images(pixels), 2)


@pytest.mark.parametrize(("scale", "height", "width"), [(2, 21, 30), (3, 25, 31), (8, 9, 12)])
def test_any_scale_and_size_keeps_the_photos_colours(config, device, scale, height, width):
    photo = make_photo(0, height, width)
    (image,) = upsample_photos(config, [photo], scale, device=device)
    assert image.pixels.shape == (height * scale, width * scale, 3)
    assert (coarse(image.pixels) - coarse(photo.pixels)).abs().mean() < 0.05


def test_the_noise_depends_on_the_seed_and_the_photo_but_not_on_their_order(config, tmp_path):
    first, second = make_photo(0, 16, 16), make_photo(1, 16, 16)
    together = upsample_photos(config, [first, second], 4)
    (alone,) = upsample_photos(replace(config, cache_dir=tmp_path / "other"), [second], 4)
    (reseeded,) = upsample_photos(replace(config, seed=1), [second], 4)
    assert torch.equal(together[1].pixels, alone.pixels) and not torch.equal(reseeded.pixels, alone.pixels)


def test_crops_of_several_photos_and_sizes_share_the_denoiser_and_come_out_as_alone(config, tmp_path, monkeypatch):
    batches, forward = [], SftUnet.forward
    monkeypatch.setattr(SftUnet, "forward", lambda self, x, *rest: batches.append(len(x)) or forward(self, x, *rest))
    photos = [make_photo(0, 16, 16), make_photo(1, 16, 24), make_photo(2, 16, 16)]
    config = replace(config, steps=3)  # With two, the steps add next to no noise.
    alone = upsample_photos(config, photos, 4)
    assert batches == [1, 1, 1, 2, 2, 2, 1, 1, 1]
    with_room_for_batches(monkeypatch)
    together = upsample_photos(replace(config, cache_dir=tmp_path / "other"), photos, 4)
    assert batches[9:] == [1, 1, 1, 3, 3, 3]
    assert max(levels_apart(a.pixels, b.pixels) for a, b in zip(alone, together, strict=True)) <= 1


def test_a_large_photo_is_taken_in_bounded_crops_where_the_weight_is(config, monkeypatch):
    sides, encode = [], CfwAutoencoder.encode
    monkeypatch.setattr(
        CfwAutoencoder, "encode", lambda self, image: sides.append(image.shape[2:]) or encode(self, image)
    )
    weight = torch.zeros(16, 160)
    weight[:, :40] = 1
    config = replace(config, tile_size=32, tile_context=8)
    (image,) = upsample_photos(config, [make_photo(0, 16, 160)], 4, lambda index: weight)
    assert image.valid[:, :160].all() and not image.valid[:, 160:].any()
    assert len(sides) > 1 and max(max(side) for side in sides) <= 128


def test_a_black_decode_is_caught_before_the_colour_fix_hides_it(config, monkeypatch):
    monkeypatch.setattr(CfwAutoencoder, "decode", lambda self, latent, features: -torch.ones(1, 3, 64, 64))
    with pytest.raises(UserError, match="black"):
        upsample_photos(config, [make_photo(0, 16, 16)], 4)


def test_each_setting_is_part_of_the_recipe(config):
    changes = [{}, {"steps": 3}, {"cfw_weight": 0.7}, {"color_fix": "adain"}, {"latent_tile": 16}, {"seed": 1}]
    changes += [{"name": "stablesr-768v"}, {"half_precision": False}]
    assert len({repr(StableSrUpsampler(replace(config, **change), 4).recipe()) for change in changes}) == len(changes)


def test_half_precision_is_for_the_denoiser_on_cuda_and_stays_close(config, device):
    half, full = (StableSrUpsampler(replace(config, half_precision=on), 4).load(device) for on in (True, False))
    assert half.unet.base.dtype == (torch.float16 if device.type == "cuda" else torch.float32)
    assert half.autoencoder.base.dtype == torch.float32
    image = to_images(make_photo(0, 16, 24).pixels).to(device)
    (rough,), (exact,) = (network([image], [torch.Generator().manual_seed(0)]) for network in (half, full))
    assert (rough - exact).abs().mean() < 0.01


def test_every_attention_gets_heads_that_fused_kernels_accept(config, monkeypatch):
    """They want 16-byte steps on every axis, even one of length 1: an 8 px tile ends as a single token."""
    network = StableSrUpsampler(config, 4).load(torch.device("cpu"))
    heads, attend = [], F.scaled_dot_product_attention
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda *qkv, **rest: heads.extend(qkv) or attend(*qkv))
    network.predict(torch.randn(2, 4, 8, 8), torch.randn(2, 4, 8, 8), 999)
    assert {head.shape[2] for head in heads} >= {1, 64}
    steps = {(head.shape, step) for head in heads for step in (head.storage_offset(), *head.stride()[:3])}
    assert [(shape, step) for shape, step in steps if step % 8] == []


@pytest.mark.skipif("STABLESR_DIR" not in os.environ, reason="set STABLESR_DIR to a folder with the authors' files")
@pytest.mark.parametrize("name", RELEASES)
def test_the_real_files_restore_a_drawing(tmp_path, name):
    config = UpsamplerConfig(name, stablesr_dir=Path(os.environ["STABLESR_DIR"]), cache_dir=tmp_path)
    if not (config.stablesr_dir / RELEASES[name].file).exists():
        pytest.skip(f"{RELEASES[name].file} is not in STABLESR_DIR")
    photo, original = make_photo(0, 128, 160), pixels_of(drawing(0, 512, 640)).float()
    check_upsampler(config, [photo], 4)
    (image,) = upsample_photos(config, [photo], 4, device="cuda" if torch.cuda.is_available() else "cpu")

    def sharpness(pixels):
        return pixels.float().diff(dim=1).square().mean()

    assert 10 * torch.log10(255**2 / (image.pixels - original).square().mean()) > 20
    assert sharpness(image.pixels) > sharpness(bicubic(photo.pixels, 4))
