import numpy as np
import safetensors.torch
import torch

from scripts import train_upsampler
from splat_core.images.resampling import resize_planes
from splatsure_ns.upsamplers.restorer import Restorer


def test_a_short_training_beats_bicubic_on_pictures_that_it_has_not_seen(tmp_path):
    train_upsampler.main(tmp_path / "weights.safetensors", steps=60, pictures=30, bfloat16=False)
    restorer, random = Restorer(), np.random.default_rng(1)
    restorer.load_state_dict(safetensors.torch.load_file(tmp_path / "weights.safetensors"))
    small, original, hints = map(torch.stack, zip(*(train_upsampler._lesson(random) for _ in range(8)), strict=True))
    images = restorer(small / 255, hints), resize_planes(small / 255, (192, 192))
    ours, plain = ((image - original / 255).square().mean() for image in images)
    assert ours < 0.95 * plain
