"""Captures as other tools write them load as the plain one does."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.instant_ngp_dataparser import InstantNGPDataParserConfig
from nerfstudio.data.dataparsers.minimal_dataparser import MinimalDataParserConfig
from nerfstudio.data.utils import colmap_parsing_utils as colmap
from PIL import Image
from plyfile import PlyData, PlyElement

from splat_core.capture.points import write_points
from splat_core.host.capture import default_parser, load_capture
from splat_core.host.dataset import cameras_of
from tests.splat_core.capture.editing import (
    assert_same,
    edit,
    load,
    move,
    only_colmap,
    transforms,
    where_points_land,
    write_blender,
    write_colmap,
)

UTM = (500_000.3, 4_500_000.7, 100)


def names(frames):
    return [frame.path.stem[-2:] for frame in frames]


def rewrite(path, change, encoding="utf-8"):
    path.write_text(change(path.read_text()), encoding)


def angles_only(content):
    content["camera_angle_x"] = 2 * np.arctan(content["w"] / 2 / content["fl_x"])
    for key in ("camera_model", "fl_x", "fl_y", "cx", "cy", "w", "h"):
        del content[key]


def no_extension(content):
    for frame in content["frames"]:
        frame["file_path"] = frame["file_path"].removesuffix(".png")


def own_angle_beats_shared_length(content):
    for frame in content["frames"]:
        frame["x_fov"] = np.degrees(2 * np.arctan(content["w"] / 2 / content["fl_x"]))
    content["fl_x"] = content["fl_y"] = 2 * content["fl_x"]


def colmap_in_utm(folder):
    move(folder, shift=UTM)
    only_colmap(folder)


def colmap_from_windows(folder):
    only_colmap(folder)
    for path in (folder / "sparse/0").iterdir():
        rewrite(path, lambda text: "# A comment\r\n" + text.replace("\n", "\r\n") + "\r\n", "utf-8-sig")


def colmap_with_spaces_and_no_2d_points(folder):
    only_colmap(folder)
    rewrite(
        folder / "sparse/0/images.txt", lambda text: text.replace("frame_", "my 1 frame ").replace("\n0 0 1\n", "\n")
    )
    for path in list(folder.glob("images*/*")):
        path.rename(path.with_name(path.name.replace("frame_", "my 1 frame ")))


def colmap_with_reversed_ids(folder):
    only_colmap(folder, keep=slice(None, None, -1))


def as_binary(model):
    colmap.write_model(*colmap.read_model(str(model), ".txt"), str(model), ".bin")
    for path in model.glob("*.txt"):
        path.unlink()


def fragment_first(folder, model="sparse/1"):
    write_colmap(folder, keep=slice(3))
    only_colmap(folder, model=model)


def binary_fragment_first(folder):
    fragment_first(folder, "colmap/sparse/7")
    as_binary(folder / "sparse/0")
    as_binary(folder / "colmap/sparse/7")


def nested_model_beside_an_unfinished_one(folder):
    fragment_first(folder, "sparse/0/models/1")
    shutil.copy(folder / "sparse/0/cameras.txt", folder)


def small_copies_named_otherwise(folder):
    for number, path in enumerate(sorted((folder / "images_4").iterdir(), reverse=True)):
        path.rename(path.with_name(f"image{number:03d}.png"))


def small_copies_in_another_format(folder):
    for path in list((folder / "images_4").iterdir()):
        Image.open(path).save(path.with_suffix(".bmp"))
        path.unlink()
    shutil.rmtree(folder / "images")


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda folder: move(folder, shift=UTM), id="utm"),
        pytest.param(lambda folder: move(folder, 1e-7), id="tiny_units"),
        pytest.param(edit(lambda content: content.update(applied_scale=0.2)), id="applied_scale"),
        pytest.param(edit(angles_only), id="angles_only"),
        pytest.param(edit(no_extension), id="no_extension"),
        pytest.param(edit(own_angle_beats_shared_length), id="own_angle"),
        colmap_in_utm,
        colmap_from_windows,
        colmap_with_spaces_and_no_2d_points,
        colmap_with_reversed_ids,
        fragment_first,
        binary_fragment_first,
        nested_model_beside_an_unfinished_one,
        pytest.param(edit(lambda content: content.update(distortion_params=[0] * 5)), id="five_zeros"),
        small_copies_named_otherwise,
        small_copies_in_another_format,
    ],
)
def test_it_loads_as_the_plain_capture(tiny_capture, capture_copy, change):
    change(capture_copy)
    assert_same(load(capture_copy, 4), load(tiny_capture, 4))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"orientation_method": "vertical", "center_method": "focus"},
        {"scale_factor": 3},
        {"center_method": "none", "auto_scale_poses": False},
    ],
)
@pytest.mark.parametrize("is_colmap", [False, True])
def test_an_ordinary_capture_gets_the_frame_that_nerfstudio_gives_it(capture_copy, options, is_colmap):
    write_colmap(capture_copy, "colmap/sparse/0")
    with transforms(capture_copy) as content:
        content["applied_transform"] = [[0, 1, 0, 0.5], [1, 0, 0, 0], [0, 0, -1, 0]]
    parser = ColmapDataParserConfig(data=capture_copy) if is_colmap else default_parser(capture_copy)
    vars(parser).update(options)
    ours = load_capture(parser).parsed
    parser.load_3D_points = False
    theirs = parser.setup().get_dataparser_outputs("train")
    torch.testing.assert_close(ours.cameras.camera_to_worlds, theirs.cameras.camera_to_worlds, atol=1e-4, rtol=0)
    torch.testing.assert_close(ours.dataparser_transform.float(), theirs.dataparser_transform, atol=1e-4, rtol=0)
    assert ours.dataparser_scale == pytest.approx(theirs.dataparser_scale, rel=1e-4)


def test_the_stored_transform_leads_back_to_the_millimetre(capture_copy):
    move(capture_copy, shift=UTM)
    with transforms(capture_copy) as content:
        content["applied_scale"] = 0.5
    capture = load(capture_copy)
    turn, shift = capture.parsed.dataparser_transform.split(3, dim=1)
    position = capture.train[0].camera_to_world[:, 3].double() / capture.parsed.dataparser_scale
    expected = np.array(content["frames"][1]["transform_matrix"])[:3, 3] / 0.5
    np.testing.assert_allclose(torch.linalg.solve(turn, position - shift[:, 0]), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("with_points", [True, False])
@pytest.mark.parametrize("far", [[5], [1, 3, 5, 7, 9, 11]])
@pytest.mark.parametrize("distance", [1e2, 1e7])
def test_far_cameras_leave_the_scene_at_a_depth_that_trains(tiny_capture, capture_copy, far, distance, with_points):
    with transforms(capture_copy) as content:
        for number in far:
            content["frames"][number]["transform_matrix"][0][3] += distance
        content["ply_file_path"] = content["ply_file_path"] if with_points else None
    ours, plain = load(capture_copy), load(tiny_capture)
    assert 0.1 < ours.record.placement.scale / plain.record.placement.scale < 3
    near = ours.train[1].view()
    assert near.position.norm() < 10
    if with_points:
        torch.testing.assert_close(
            where_points_land(ours, ours.train[1]), where_points_land(plain, plain.train[1]), atol=0.02, rtol=1e-3
        )


def test_a_long_drive_is_scaled_by_what_stands_beside_the_road(capture_copy):
    """Down the road lies far more, but hidden."""
    random = np.random.default_rng(0)
    with transforms(capture_copy) as content:
        for number, frame in enumerate(content["frames"]):
            frame["transform_matrix"] = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, -100 * number]]
    turn = random.uniform(0, 2 * np.pi, 100_000)
    tunnel = np.stack([2 * np.cos(turn), 2 * np.sin(turn), random.uniform(-1700, 0, len(turn))], axis=1)
    write_points(capture_copy / "sparse_pc.ply", (tunnel, np.zeros_like(tunnel)))
    assert 0.1 < 2 * load(capture_copy).record.placement.scale < 1


@pytest.mark.parametrize("mark", [{"camera_model": "OPENCV_FISHEYE"}, {"is_fisheye": True}])
@pytest.mark.parametrize("per_frame", [False, True])
def test_a_fisheye_is_recognized_however_it_is_marked(capture_copy, mark, per_frame):
    with transforms(capture_copy) as content:
        (content["frames"][1] if per_frame else content).update(mark)
    assert [frame.lens.fisheye for frame in load(capture_copy).train[:2]] == [True, not per_frame]


@pytest.mark.parametrize(
    ("camera", "extra"),
    [
        ("FULL_OPENCV", (0.1, 0.02, 0.003, -0.002, 0.01, 0.2, -0.03, 0.05)),
        ("OPENCV_FISHEYE", (0.02, -0.01, 0.03, -0.2)),
    ],
)
def test_colmaps_lenses_project_as_opencv_does(capture_copy, camera, extra):
    only_colmap(capture_copy, camera=camera, extra=extra)
    lens, ray, none = load(capture_copy).train[0].lens, np.array([[[0.45, -0.3, 1.0]]]), np.zeros(3)
    matrix = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]])
    project = cv2.fisheye.projectPoints if lens.fisheye else cv2.projectPoints
    expected = project(ray, none, none, matrix, np.array(extra))[0][0, 0]
    assert lens.source(*(matrix @ ray[0, 0])[:2], 1.0) == pytest.approx(expected, abs=1e-9)
    assert lens.fisheye == (camera == "OPENCV_FISHEYE")


def test_a_fisheyes_four_values_and_a_frame_that_is_no_fisheye(capture_copy):
    with transforms(capture_copy) as content:
        content.update(is_fisheye=True, distortion_params=[0.01, 0.02, 0.03, 0.04])
        content["frames"][2].update(is_fisheye=False, distortion_params=[0] * 6)
    first, second = (frame.lens for frame in load(capture_copy).train[:2])
    assert first.fisheye and first.distortion == (0.01, 0.02, 0.03, 0.04, 0, 0) and second.is_pinhole


def test_split_files_keep_their_intrinsics_and_any_image_format(capture_copy):
    write_blender(capture_copy)
    for path in list((capture_copy / "images").iterdir()):
        Image.open(path).save(path.with_suffix(".jpg"))
        path.unlink()
    for path in capture_copy.glob("transforms_*.json"):
        rewrite(path, lambda text: json.dumps(json.loads(text) | {"cx": 50, "k1": 0.1}))
    capture = load(capture_copy)
    assert {(frame.lens.cx, frame.lens.distortion[0]) for frame in capture.train + capture.held_out} == {(50 / 96, 0.1)}
    assert names(capture.held_out) == ["00", "08", "16"]


def test_a_lone_transforms_train_is_split_like_any_capture(capture_copy):
    (capture_copy / "transforms.json").rename(capture_copy / "transforms_train.json")
    assert names(load(capture_copy).held_out) == ["00", "08", "16"]


@pytest.mark.parametrize("left_out", [["train"], ["val"], ["test"], ["val", "test"]])
def test_a_missing_list_is_made_from_the_others(capture_copy, left_out):
    with transforms(capture_copy) as content:
        paths = [frame["file_path"] for frame in content["frames"]]
        lists = {"val": paths[:1], "test": paths[1:2], "train": paths[2:]}
        content.update({f"{split}_filenames": each for split, each in lists.items() if split not in left_out})
    val, test = (load(capture_copy, eval_split=split) for split in ("val", "test"))
    expected = {"train": (["00"], ["01"]), "val": (["01"], ["01"]), "test": (["00"], ["00"])}
    assert (names(val.held_out), names(test.held_out)) == (
        expected[left_out[0]] if len(left_out) == 1 else (["00", "01"],) * 2
    )
    assert names(val.train) == names(test.train) == [f"{number:02d}" for number in range(2, 17)]


def test_colmaps_test_list_alone_is_enough(capture_copy):
    only_colmap(capture_copy)
    (capture_copy / "test_list.txt").write_text("frame_0003.png\r\n\r\n", "utf-8-sig")
    capture = load(capture_copy, eval_split="val")
    assert (len(capture.train), names(capture.held_out)) == (16, ["03"])


def test_photos_with_no_pose_are_counted(capture_copy):
    only_colmap(capture_copy, keep=slice(12))
    assert load(capture_copy).notes == (f"5 photos have no pose in {capture_copy / 'sparse/0'}, and are left out.",)


def test_a_model_that_the_user_names_is_taken_though_it_is_smaller(capture_copy):
    fragment_first(capture_copy)
    assert len(load_capture(ColmapDataParserConfig(data=capture_copy, colmap_path=Path("sparse/0"))).train) == 2


def test_the_other_parsers_work(tiny_capture, capture_copy):
    plain = load(tiny_capture)
    assert_same(load_capture(InstantNGPDataParserConfig(data=capture_copy, eval_mode="interval")), plain)
    write_blender(capture_copy)
    assert_same(load_capture(BlenderDataParserConfig(data=capture_copy, ply_path=Path("sparse_pc.ply"))), plain)

    for split, frames in {"train": plain.train, "val": plain.held_out}.items():
        cameras = {
            name: getattr(cameras_of(frames, 1), name).numpy()
            for name in ("fx", "fy", "cx", "cy", "height", "width", "camera_to_worlds", "camera_type")
        }
        paths, box = [str(frame.path) for frame in frames], np.array([[-1.0] * 3, [1.0] * 3])
        np.savez(capture_copy / f"{split}.npz", image_filenames=paths, cameras=cameras, scene_box=box)
    minimal = load_capture(MinimalDataParserConfig(data=capture_copy))
    assert_same(replace(minimal, points=plain.points), plain)


@pytest.mark.parametrize(("kind", "white"), [("u2", 65535), ("u2", 255), ("f4", 1), ("f8", 255)])
@pytest.mark.parametrize("prefix", ["", "diffuse_"])
def test_point_colours_of_any_depth(tiny_capture, capture_copy, kind, white, prefix):
    old = PlyData.read(capture_copy / "sparse_pc.ply", mmap=False)["vertex"].data
    new = old.astype([(name, "f4") if name in "xyz" else (prefix + name, kind) for name in old.dtype.names])
    for channel in ("red", "green", "blue"):
        new[prefix + channel] = old[channel] * (white / 255)
    PlyData([PlyElement.describe(new, "vertex")]).write(capture_copy / "sparse_pc.ply")
    assert torch.equal(load(capture_copy).points[1], load(tiny_capture).points[1])
