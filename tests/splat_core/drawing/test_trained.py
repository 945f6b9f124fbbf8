from dataclasses import replace

import pytest
import torch

from splat_core.drawing.exposure import FreeExposure
from splat_core.drawing.shown import ShownScene
from splat_core.drawing.trained import TrainedScene, trained_range_of
from splat_core.gaussians import Gaussians
from splat_core.images.resampling import resize
from splat_core.photometric.metrics import psnr
from splat_core.render import RenderOptions
from tests.splatsure_ns.scenes import facing


@pytest.fixture
def scenes(device):
    """Specks finer than a pixel, as the plain renderer draws them and as we do. They were trained 4 away, at 128 px."""
    means = (torch.rand(1500, 3) - 0.5) * torch.tensor([3.0, 3, 0])
    specks = Gaussians(means, torch.ones(1500, 4), torch.full((1500, 3), 0.01), torch.ones(1500), torch.rand(1500, 3))
    plain = ShownScene(specks.map(lambda part: part.to(device)), RenderOptions(), torch.full((3,), 0.2, device=device))
    trained_range = trained_range_of(plain.gaussians.means, [facing(4.0).to(device)], 2)
    return plain, TrainedScene(**vars(plain), trained_range=trained_range, exposure=FreeExposure())


@pytest.mark.parametrize("side", [16, 32, 50, 128, 256])
def test_any_size_looks_like_the_trained_one(scenes, device, side):
    plain, ours = scenes
    view, common = facing(4.0).to(device), (min(side, 32),) * 2
    expected = resize(plain.draw(view.resized(128, 128)).rgb, common)
    theirs, mine = (psnr(resize(scene.draw(view.resized(side, side)).rgb, common), expected) for scene in scenes)
    assert mine > 38 and (side == 128 or theirs < 30)
    depth = ours.draw(view.resized(side, side)).depth
    assert depth.shape == (side, side, 1) and torch.allclose(depth[depth > 0], depth.new_tensor(4.0), rtol=1e-3)


def test_backing_away_keeps_the_brightness(scenes, device):
    def light(scene, distance):
        view = facing(distance).resized(128, 128).to(device)
        return replace(scene, background=0 * scene.background).draw(view).rgb.sum().item() * distance**2

    assert light(scenes[1], 20.0) == pytest.approx(light(scenes[1], 4.0), rel=0.03)
    assert light(scenes[0], 20.0) > 2 * light(scenes[0], 4.0)
