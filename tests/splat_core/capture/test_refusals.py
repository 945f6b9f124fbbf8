"""Nonsense stops with its likely cause, and doing what the message says mends it."""

import shutil
import struct

import numpy as np
import pytest
from PIL import Image

from splat_core.errors import UserError
from splat_core.scenes.sample import write_sample_capture
from tests.splat_core.capture.editing import (
    add_masks,
    assert_same,
    change_poses,
    edit,
    load,
    move,
    only_colmap,
)

FLIP = [1, -1, -1, 1]
OFFSET = np.outer([1, 0, 2, 0], np.eye(4)[3])


def rotation_transposed(pose):
    return np.block([[pose[:3, :3].T, pose[:3, 3:]], [pose[3:]]])


def inverted_between_flips(pose):
    return np.linalg.inv(pose * FLIP) * FLIP


MISTAKES = [
    (lambda pose: pose * FLIP, "Negate the second and third column", lambda pose: pose * FLIP),
    (np.linalg.inv, "world-to-camera. Invert each", np.linalg.inv),
    (lambda pose: np.linalg.inv(pose * FLIP), "Invert each.*then negate", lambda pose: np.linalg.inv(pose) * FLIP),
    (np.transpose, "Transpose it", np.transpose),
    (lambda pose: pose * [-1, 1, -1, 1], "Negate the first and third column", lambda pose: pose * [-1, 1, -1, 1]),
    (lambda pose: pose * [-1, -1, 1, 1], "Negate the first and second column", lambda pose: pose * [-1, -1, 1, 1]),
    (lambda pose: pose * [-1, 1, 1, 1], "Negate the first column", lambda pose: pose * [-1, 1, 1, 1]),
    (lambda pose: pose * [1, -1, 1, 1], "Negate the second column", lambda pose: pose * [1, -1, 1, 1]),
    (lambda pose: pose * [1, 1, -1, 1], "Negate the third column", lambda pose: pose * [1, 1, -1, 1]),
    (rotation_transposed, "Transpose the 3x3 rotation", rotation_transposed),
    (inverted_between_flips, "invert it, and negate them again", inverted_between_flips),
]


@pytest.fixture(scope="module")
def larger_capture(tmp_path_factory):
    """Large enough for features to match."""
    write_sample_capture(folder := tmp_path_factory.mktemp("larger") / "capture", views=24, width=192, height=144)
    return folder


@pytest.mark.parametrize(("mistake", "message", "mend"), MISTAKES)
def test_poses_in_another_convention(tiny_capture, capture_copy, mistake, message, mend):
    change_poses(capture_copy, mistake)
    with pytest.raises(UserError, match=f"transforms.json.*{message}"):
        load(capture_copy, 4)
    change_poses(capture_copy, mend)
    assert_same(load(capture_copy, 4), load(tiny_capture, 4))


@pytest.mark.parametrize(("mistake", "message", "mend"), MISTAKES[:3])
def test_the_photos_alone_tell_the_convention(larger_capture, tmp_path, mistake, message, mend):
    folder = shutil.copytree(larger_capture, tmp_path / "capture")
    edit(lambda content: content.pop("ply_file_path"))(folder)
    change_poses(folder, mistake)
    with pytest.raises(UserError, match=message):
        load(folder)
    change_poses(folder, mend)
    assert load(folder).points is None


@pytest.mark.parametrize(
    ("mistake", "message"), [(inverted_between_flips, "Invert each"), (MISTAKES[0][0], "Reverse each camera's y and z")]
)
def test_a_colmap_model_in_another_convention(capture_copy, mistake, message):
    change_poses(capture_copy, mistake)
    only_colmap(capture_copy)
    with pytest.raises(UserError, match=f"sparse/0.*{message}"):
        load(capture_copy)


def share_a_pose(count):
    def change(content):
        for frame in content["frames"][:count]:
            frame["transform_matrix"] = content["frames"][0]["transform_matrix"]

    return edit(change)


def on_a_tripod(folder):
    change_poses(folder, lambda pose: np.hstack([pose[:, :3], [[1], [2], [3], [1]]]))


def newer_binary_model(folder):
    only_colmap(folder)
    (folder / "sparse/0/cameras.txt").unlink()
    (folder / "sparse/0/cameras.bin").write_bytes(struct.pack("<QiiQQ", 1, 1, 14, 96, 64) + bytes(64))


def cut_binary_model(folder):
    only_colmap(folder)
    (folder / "sparse/0/images.txt").unlink()
    (folder / "sparse/0/images.bin").write_bytes(struct.pack("<Q", 17) + bytes(10))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (share_a_pose(17), "transforms.json: all its cameras stand at one point"),
        (
            lambda folder: change_poses(folder, lambda pose: np.eye(4) + OFFSET * (1 + 1e-7 * pose[0, 3])),
            "stand at one point",
        ),
        (edit(lambda c: c.update(fl_x=0.96, fl_y=1.44)), "0.96 .* Give them in pixels of its 96x64"),
        (edit(lambda c: c.update(cx=0.5, cy=0.5)), r"centre of \(0.5, 0.5\)"),
        (edit(lambda c: c.update(distortion_params=[0.1, 0, 0.01, 0])), r"\(k1, k2, k3, k4, p1, p2\) must be 6"),
        (on_a_tripod, "stand at one point"),
        (share_a_pose(12), "12 of its 17 photos have the very same pose"),
        (edit(lambda c: c.update(k1=8.5, k2=-38.6)), r"frame_0001.png \(k1 = 8.5, k2 = -38.6\) folds"),
        (edit(lambda c: c["frames"][4].update(k1=-3)), "frame_0004.png .* folds"),
        (edit(lambda c: c["frames"][4].update(camera_model="FOV")), "FOV is not supported.*image_undistorter"),
        (edit(lambda c: c.update(latlong=True)), "LATLONG is not supported"),
        (edit(lambda c: c.update(fl_x=None, camera_angle_x=55)), "camera_angle_x.* must be under 3.14"),
        (newer_binary_model, r"cameras\.bin: the camera model number 14 is not supported"),
        (cut_binary_model, r"images\.bin cannot be read"),
    ],
)
def test_nonsense_is_named(capture_copy, damage, message):
    damage(capture_copy)
    with pytest.raises(UserError, match=message):
        load(capture_copy)


@pytest.mark.parametrize("lens", [{"k1": -0.3}, {"k1": 0.2, "k2": -0.5}, {"k1": 0.15}])
def test_strong_but_real_lenses_pass(capture_copy, lens):
    edit(lambda content: content.update(lens))(capture_copy)
    assert load(capture_copy).train[0].lens.distortion[0] == lens["k1"]


def test_a_colmap_image_with_a_broken_pose_can_be_deleted(capture_copy):
    only_colmap(capture_copy)
    lines = (path := capture_copy / "sparse/0/images.txt").read_text().splitlines()
    path.write_text("\n".join([*lines[:6], "4 1 0 0 0 nan 0 0 1 frame_0003.png", *lines[7:]]))
    with pytest.raises(UserError, match=r"images\.txt: the pose of frame_0003.png is not finite. Delete.*two lines"):
        load(capture_copy)
    path.write_text("\n".join(lines[:6] + lines[8:]))
    assert "1 photos have no pose" in load(capture_copy).notes[0]


def points_elsewhere(folder):
    before = (folder / "transforms.json").read_text()
    move(folder, shift=(0, 0, 1e4))
    (folder / "transforms.json").write_text(before)


@pytest.mark.parametrize("damage", [points_elsewhere, lambda folder: (folder / "sparse_pc.ply").write_text("ply")])
def test_bad_points_can_be_left_out(capture_copy, damage):
    damage(capture_copy)
    with pytest.raises(UserError, match='remove.* \\(?"ply_file_path"'):
        load(capture_copy)
    edit(lambda content: content.pop("ply_file_path"))(capture_copy)
    assert load(capture_copy).points is None


def test_an_exr_file_saved_again_as_png_is_found(tiny_capture, capture_copy):
    only_colmap(capture_copy)
    (path := capture_copy / "sparse/0/images.txt").write_text(path.read_text().replace("0005.png", "0005.exr"))
    (exr := capture_copy / "images/frame_0005.exr").write_bytes(b"v/1\x01" + bytes(300))
    with pytest.raises(UserError, match=r"frame_0005\.exr cannot be read.*PNG"):
        load(capture_copy)
    exr.unlink()
    assert_same(load(capture_copy), load(tiny_capture))


def test_of_two_files_that_a_name_could_mean_one_can_be_removed(capture_copy):
    edit(lambda content: content["frames"][1].update(file_path="images/a"))(capture_copy)
    for suffix in ("jpg", "bmp"):
        Image.open(capture_copy / "images/frame_0001.png").save(capture_copy / f"images/a.{suffix}")
    with pytest.raises(UserError, match="a.bmp and .*a.jpg could be a. Remove one"):
        load(capture_copy)
    (capture_copy / "images/a.bmp").unlink()
    assert load(capture_copy).held_out[0].path.name == "a.jpg"


def test_a_listed_photo_with_no_camera_can_be_taken_off_the_list(capture_copy):
    edit(lambda content: content.update(val_filenames=["images/frame_0002.png", "images/gone.png"]))(capture_copy)
    with pytest.raises(UserError, match="gone.png.*Remove it from that list"):
        load(capture_copy)
    edit(lambda content: content["val_filenames"].pop())(capture_copy)
    assert [frame.path.name for frame in load(capture_copy).held_out] == ["frame_0002.png"]


def test_a_photo_that_is_all_masked_can_be_removed(capture_copy):
    add_masks(capture_copy, 10)
    Image.new("L", (96, 64)).save(capture_copy / "masks/frame_0005.png")
    with pytest.raises(UserError, match="frame_0005.png masks out its whole photo.*remove the photo"):
        [frame.read() for frame in load(capture_copy).train]
    edit(lambda content: content["frames"].pop(5))(capture_copy)
    assert all(frame.read().mask.any() for frame in load(capture_copy).train)


@pytest.mark.parametrize("name", ["clip.mp4", "scene.ply", "folder"])
def test_what_is_no_capture_is_told_how_to_become_one(tmp_path, name):
    (tmp_path / name).mkdir() if name == "folder" else (tmp_path / name).write_bytes(b"\xff\x00")
    with pytest.raises(UserError, match=f"{name}.*hires-splat prepare"):
        load(tmp_path / name)


def test_matching_features_overrule_misleading_point_colours(larger_capture, tmp_path, monkeypatch):
    folder, agreements = shutil.copytree(larger_capture, tmp_path / "capture"), iter([0.1, 0.5])
    monkeypatch.setattr("splat_core.capture.survey._Sample.color_agreement", lambda *_: next(agreements, 0.0))
    assert len(load(folder).train) == 21
