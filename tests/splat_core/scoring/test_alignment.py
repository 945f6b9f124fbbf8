from dataclasses import replace

import pytest
import torch
from torchvision.transforms.functional import gaussian_blur

from splat_core.capture.pixels import Pixels
from splat_core.drawing.shown import ShownScene
from splat_core.gaussians import Gaussians
from splat_core.geometry.transform import transform_gaussians
from splat_core.images.resampling import to_bytes
from splat_core.render import RenderOptions
from splat_core.scoring import alignment
from splat_core.scoring.scores import score_view
from tests.splat_core.render.dense import some_view

VIEW = some_view(160, 120)
TINT = torch.tensor([[0.8, 0.05, 0.0], [0.0, 0.9, 0.05], [0.1, 0.0, 0.7]]), torch.tensor([0.05, -0.02, 0.1])


def hills(count=12_000):
    """An uneven surface that fills the view, with both fine and coarse colour."""
    x, y = torch.rand(2, count) * 7 - 3.5
    means = torch.stack([x, y, 0.4 * (2 * x).sin() * y.cos()], dim=1)
    colors = 0.35 + 0.2 * (3 * means @ torch.randn(3, 3)).sin() + 0.4 * torch.rand(count, 3)
    return Gaussians(means, torch.randn(count, 4), 0.03 + 0.04 * torch.rand(count, 3), torch.full_like(x, 0.9), colors)


def shown(gaussians):
    return ShownScene(gaussians, RenderOptions(), gaussians.means.new_zeros(3))


def photo_of(gaussians):
    """With noise, so that the true scene has a finite score: about 34 dB."""
    image = shown(gaussians).draw(VIEW).rgb
    return Pixels(to_bytes(image + 0.02 * torch.randn_like(image)))


def shifted(gaussians, size=0.012):
    motion = some_view(twist=size * torch.randn(6)).world_to_camera.inverse() @ VIEW.world_to_camera
    return transform_gaussians(gaussians, motion)


def tinted(gaussians):
    return replace(gaussians, colors=gaussians.colors @ TINT[0] + TINT[1])


def scores_of(gaussians, photo, view=VIEW):
    return score_view(shown(gaussians), view, photo, with_lpips=False).scores


@pytest.mark.parametrize("seed", range(4))
def test_a_shifted_and_tinted_scene_gets_its_score_back(seed, device):
    torch.manual_seed(seed)
    scene = hills()
    photo, spoiled = photo_of(scene), tinted(shifted(scene)).map(lambda part: part.to(device))
    true, found = scores_of(scene, photo), scores_of(spoiled, photo.to(device), VIEW.to(device))
    assert found["psnr"] < true["psnr"] - 8 and found["ssim"] < true["ssim"] - 0.05
    assert found["aligned_psnr"] == pytest.approx(true["psnr"], abs=0.2)
    assert found["aligned_ssim"] == pytest.approx(true["ssim"], abs=0.005)
    assert 0 <= true["aligned_psnr"] - true["psnr"] < 0.02


def test_a_large_image_is_aligned_in_parts_and_at_a_smaller_size(monkeypatch):
    monkeypatch.setattr(alignment, "_MOST_PIXELS", 5000)
    scene = hills()
    photo = photo_of(scene)
    assert alignment._pyramid(VIEW) == [2]
    found = scores_of(tinted(shifted(scene)), photo)
    assert found["aligned_psnr"] == pytest.approx(scores_of(scene, photo)["psnr"], abs=0.2)


def test_a_blurred_scene_does_not():
    class Blurred(ShownScene):
        def draw(self, view):
            picture = super().draw(view)
            return replace(picture, rgb=gaussian_blur(picture.rgb.permute(2, 0, 1), 13, 2.0).permute(1, 2, 0))

    scene = hills()
    photo = photo_of(scene)
    true, found = scores_of(scene, photo), score_view(Blurred(**vars(shown(scene))), VIEW, photo, False).scores
    assert found["aligned_psnr"] < min(found["psnr"] + 0.5, true["psnr"] - 3)
    assert found["aligned_ssim"] < true["ssim"] - 0.1


@pytest.mark.parametrize("unit", [0.05, 1000.0])
def test_the_scene_s_units_do_not_matter(unit):
    scene = hills()
    photo, spoiled = photo_of(scene), shifted(scene)
    pose = VIEW.world_to_camera.clone()
    pose[:3, 3] *= unit
    rescaled = replace(spoiled, means=spoiled.means * unit, scales=spoiled.scales * unit)
    expected = scores_of(spoiled, photo)
    assert scores_of(rescaled, photo, replace(VIEW, world_to_camera=pose)) == pytest.approx(expected, abs=0.02)


def test_what_a_mask_hides_steers_nothing():
    scene = hills()
    photo, spoiled, mask = photo_of(scene), tinted(shifted(scene)), torch.ones(120, 160, dtype=torch.bool)
    mask[20:90, :70] = False
    vandalized = photo.rgb.where(mask[..., None], 255 - photo.rgb.flip(0))
    found = scores_of(spoiled, Pixels(vandalized, mask=mask))
    assert found["aligned_psnr"] == pytest.approx(scores_of(spoiled, replace(photo, mask=mask))["aligned_psnr"])
    assert found["aligned_psnr"] == pytest.approx(scores_of(scene, photo)["psnr"], abs=0.2)


@pytest.mark.parametrize(("count", "width", "height"), [(0, 40, 30), (1, 1, 1), (30, 2, 9), (3000, 101, 97)])
def test_aligning_never_lowers_psnr_even_against_an_unrelated_photo(count, width, height):
    photo = Pixels(torch.randint(256, (height, width, 3), dtype=torch.uint8))
    found = scores_of(hills(count), photo, some_view(width, height))
    assert found["aligned_psnr"] >= found["psnr"] and -1 <= found["aligned_ssim"] <= 1


def test_the_flow_is_how_points_move_with_the_camera():
    view, step, depth = some_view(9, 7), 1e-3 * torch.randn(6), 1 + 3 * torch.rand(7, 9)
    rows, columns = torch.meshgrid(torch.arange(7) + 0.5, torch.arange(9) + 0.5, indexing="ij")
    rays = torch.stack([columns, rows, torch.ones_like(rows)], dim=2) @ view.projection[:, :3].inverse().T
    points = view.position + rays * depth[..., None]
    ahead, behind = (alignment._moved(view, sign * step).project(points)[0] for sign in (1, -1))
    torch.testing.assert_close(alignment._flow(view, 1 / depth) @ step, (ahead - behind) / 2, atol=2e-5, rtol=0)
