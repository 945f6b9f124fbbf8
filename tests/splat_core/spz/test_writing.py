from dataclasses import replace

import pytest
import torch
from scipy.spatial.transform import Rotation

from splat_core.spz.writing import encode_spz
from tests.hires_splat.export.readers import read_spz
from tests.hires_splat.export.scenes import cloud, looking, picture, psnr


@pytest.mark.parametrize("seed", range(8))
def test_every_value_comes_back_within_half_a_step(seed):
    torch.manual_seed(seed)
    scene = cloud(1 + 40 * seed, degree=seed % 4, size=10 ** (-seed / 4))
    found, flags = read_spz(encode_spz(scene, antialiased=seed > 3))
    found = found[torch.cdist(scene.means.double(), found.means.double()).argmin(1)]
    assert flags == (seed > 3)
    assert (found.means - scene.means).abs().max() < scene.scales.amax(1).median() / 16
    assert (found.scales / scene.scales).log().abs().max() < 1 / 31
    assert (found.opacities - scene.opacities).abs().max() < 1 / 500
    errors = (found.colors - scene.colors).abs()
    assert errors[:, :4].max() < 1 / 31 and errors.max() < 1 / 15
    first, second = (Rotation.from_quat(each.quats[:, [1, 2, 3, 0]]) for each in (found, scene))
    assert (first * second.inv()).magnitude().max() < 0.005


def test_a_sky_past_the_fixed_point_range_looks_the_same():
    near, sky = cloud(size=0.02), cloud(40, size=0.2)
    sky = replace(sky, means=(sky.means + torch.tensor([0, 4, 0])) * 1e6, scales=sky.scales * 1e6)
    scene = near.cat([near, sky])
    view = looking((0, -3, 0))
    assert psnr(picture(near, view), picture(scene, view)) < 20
    assert psnr(picture(read_spz(encode_spz(scene, False))[0], view), picture(scene, view)) > 35


def test_colours_out_of_range_do_not_wrap_round():
    scene = cloud(2)
    scene.colors[0], scene.colors[1], scene.means[:] = 50, -50, torch.tensor([[1.0], [-1.0]])
    found = read_spz(encode_spz(scene, False))[0]
    assert (found.colors * found.means[:, :1, None] > 0.9).all()
