"""Each photo's exposure, blur and pose, and the exposure of a camera that took none."""

import pytest
import torch
from scipy.spatial.transform import Rotation

from splat_core.capture.pixels import Pixels
from splat_core.drawing.exposure import FreeExposure
from splat_core.images.resampling import resize, to_bytes
from splatsure_ns.photos.flaws import Flaws
from splatsure_ns.photos.photo_model import PhotoModel
from splatsure_ns.photos.poses import FrameAnchor
from tests.splatsure_ns.scenes import facing


def scene(device):
    return (0.2 + 0.5 * resize(torch.rand(16, 16, 3), (48, 48))).to(device)


def test_photos_of_any_exposure_come_back_to_their_mean_whatever_a_mask_hides(device):
    truth, model = scene(device), PhotoModel()
    gains, mask = torch.tensor([[0.7, 0.8, 0.9], [1.3, 1.2, 1.1]], device=device), truth[..., 0] > 0.4
    photos = [Pixels(to_bytes(truth * gain * mask[..., None]), mask=mask) for gain in gains]
    model.exposures = torch.zeros(2, 2, 3, device=device)
    for index, photo in enumerate(photos):
        model.fit_exposure(index, 0.6 * truth, photo, blend=1.0)
    too_dark = model.neutral(photos[0], 0, truth[0, 0])[mask].mean()
    for index, photo in enumerate(photos):
        model.fit_exposure(index, truth, photo, blend=1.0)
    for index, photo in enumerate(photos):
        torch.testing.assert_close(model.neutral(photo, index, truth[0, 0])[mask], truth[mask], atol=5e-3, rtol=0)
    assert too_dark > 0.9 * truth[mask].mean(), "a dark scene must still be pulled up"


def test_exposure_leaves_the_background_of_a_transparent_photo_alone():
    model, background = PhotoModel(), torch.tensor([0.1, 0.5, 0.9])
    model.exposures = torch.tensor([[[0.5] * 3, [0.1] * 3], [[-0.5] * 3, [-0.1] * 3]])
    alpha = torch.tensor([[[0], [128], [255]]], dtype=torch.uint8)
    photo = Pixels(to_bytes((1.5 * 0.4 + 0.1) * alpha.expand(1, 3, 3) / 255), alpha)
    expected = background.lerp(torch.tensor(0.4), alpha / 255)
    torch.testing.assert_close(model.neutral(photo, 0, background), expected, atol=3e-3, rtol=0)


def test_each_photos_motion_blur_is_found(device):
    truth, flaws, model = scene(device).permute(2, 0, 1), Flaws(0.8), PhotoModel()
    extras = torch.tensor([[0.5, -0.3, 0.2], [-0.5, 0.3, -0.2]], device=device)
    photos = [flaws.blurred(truth, extra).permute(1, 2, 0) for extra in extras]
    model.blurs = torch.zeros_like(extras)
    for index in [0, 1] * 10:
        seen = flaws.blurred(truth, model.blur(index)).permute(1, 2, 0)
        model.fit_blur(index, seen, photos[index], Pixels(to_bytes(photos[index])), flaws.blur)
    torch.testing.assert_close(model.blurs, extras, atol=0.03, rtol=0)


def test_the_anchor_undoes_a_common_motion_and_keeps_a_single_cameras():
    views = [facing(2 + index % 3, index / 4) for index in range(30)]
    positions, turn = torch.stack([view.position for view in views]), torch.tensor([1e-3, -2e-3, 1.5e-3])
    moved = 1.002 * positions @ torch.from_numpy(Rotation.from_rotvec(turn).as_matrix()).float().T + 3e-3
    common, own = torch.cat([moved - positions, turn.expand(30, 3)], dim=1), torch.zeros(30, 6)
    own[12, 4] = 0.01
    FrameAnchor(views, 3.0).hold(corrections := common + own)
    torch.testing.assert_close(corrections, own, atol=1e-3, rtol=0)


def free_gain(gains, x):
    exposures, free = torch.zeros(len(gains), 2, 3), FreeExposure()
    exposures[:, 0] = gains[:, None]
    free.fit([facing(4.0, index / 10) for index in range(len(gains))], exposures, 4.0)
    return free.at(facing(4.0, x))[0, 0].item()


def test_a_free_camera_follows_a_drifting_exposure_nearby_and_ignores_a_random_one():
    drift = torch.linspace(-0.4, 0.4, 81)
    assert free_gain(drift, 6.05) == pytest.approx(0.205, abs=0.01)
    assert free_gain(drift, 50.0) == pytest.approx(0, abs=0.01)
    assert abs(free_gain(0.3 * (-1.0) ** torch.arange(80), 4.0)) < 0.02
