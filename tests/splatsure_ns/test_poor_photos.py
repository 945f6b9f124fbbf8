"""Whole runs on photos with faults that the test has put there."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from splat_core.scenes.sample import write_sample_capture
from tests.rosplat_ns.runs import reopen
from tests.splat_core.capture.editing import transforms
from tests.splatsure_ns.runs import configure, train

VIEWS, TURNED = 17, 5


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The exposure drifts along the walk, held-out photos included, and one pose is wrong by most of a pixel."""
    folder = tmp_path_factory.mktemp("poor")
    write_sample_capture(capture := folder / "capture", views=VIEWS, width=192, height=128)
    sides = [
        frame["transform_matrix"][0][3] for frame in json.loads((capture / "transforms.json").read_text())["frames"]
    ]
    gains = 0.6 + 0.4 * (np.array(sides) - min(sides)) / np.ptp(sides)
    for path in capture.glob("images*/*.png"):
        Image.fromarray((np.array(Image.open(path)) * gains[int(path.stem[-4:])]).round().astype(np.uint8)).save(path)
    with transforms(capture) as content:
        error, pose = 0.3 * 4 / content["fl_x"], np.array(content["frames"][TURNED]["transform_matrix"])
        pose[:3, :3] = pose[:3, :3] @ Rotation.from_rotvec([0, 0, 2 * error]).as_matrix()
        content["frames"][TURNED]["transform_matrix"] = pose.tolist()
    # Harmonics could explain an exposure that follows the place just as well.
    config = configure(capture, folder, 400, model__lr_fraction=0.9, model__sh_degree=0)
    train(config)
    return reopen(config), np.delete(gains, [0, 8, 16]), 2 * error


def test_the_exposures_are_found_and_the_scene_takes_their_mean(run):
    pipeline, gains, _ = run
    exposures = pipeline.model.photos.exposures
    at_grey = 1 + (exposures - exposures.mean(0)).mean(2) @ torch.tensor([1, 1 / 0.4])
    np.testing.assert_allclose(at_grey, gains / gains.mean(), atol=0.05)


def test_held_out_views_get_their_neighbours_exposure(run):
    pipeline, free = run[0], run[0].model.free_exposure
    with_exposure = pipeline.get_average_eval_image_metrics()["psnr"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(free, "settings", free.settings[:0])
        assert with_exposure > pipeline.get_average_eval_image_metrics()["psnr"] + 0.3


def test_the_wrong_pose_is_turned_back_within_the_given_frame(run):
    pipeline, _, error = run
    views = pipeline.datamanager.train_views
    posed = [pipeline.model.posed(view, index) for index, view in enumerate(views)]
    turns = [
        (new.world_to_camera @ old.world_to_camera.inverse())[:3, :3].detach()
        for new, old in zip(posed, views, strict=True)
    ]
    rolls = Rotation.from_matrix(torch.stack(turns)).as_rotvec()[:, 2]
    # With so few photos the scene takes up part of the error. The z axis is reversed between the two conventions.
    assert error / 3 < -rolls[TURNED - 1] < 1.2 * error and np.median(np.abs(rolls)) < error / 5
    shift = sum(new.position - old.position for new, old in zip(posed, views, strict=True))
    assert shift.norm() < 1e-4
