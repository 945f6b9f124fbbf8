import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from plyfile import PlyData, PlyElement

from splat_core.capture.points import seed_gaussians
from splat_core.errors import UserError
from tests.splat_core.capture.editing import add_masks, assert_same, edit, load, transforms, write_blender, write_colmap


def test_every_eighth_photo_is_held_out(tiny_capture):
    capture = load(tiny_capture, 4)
    assert [frame.path.stem[-2:] for frame in capture.held_out] == ["00", "08", "16"]
    assert {frame.path.parent.name for frame in capture.train} == {"images_4"}
    assert capture.train[0].size == (24, 16) and capture.train[0].original_scale() == 4


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_files(tiny_capture, capture_copy, encoding):
    path = capture_copy / "transforms.json"
    path.write_text(path.read_text().replace("images/", ".\\\\images\\\\"), encoding, newline="\r\n")
    assert_same(load(capture_copy, 4), load(tiny_capture, 4))


@pytest.mark.parametrize("model", ["sparse/0", "colmap/sparse/0", "sparse"])
def test_colmap_is_recognized(tiny_capture, capture_copy, model):
    write_colmap(capture_copy, model)
    (capture_copy / "transforms.json").unlink()
    assert_same(load(capture_copy, 4), load(tiny_capture, 4))


def test_blender_is_recognized(tiny_capture, capture_copy):
    write_blender(capture_copy)
    ours, clean = load(capture_copy), load(tiny_capture)
    assert [frame.path.name for frame in ours.held_out] == [frame.path.name for frame in clean.held_out]
    torch.testing.assert_close(ours.train[0].view().intrinsics, clean.train[0].view().intrinsics)
    torch.testing.assert_close(ours.train[0].camera_to_world, clean.train[0].camera_to_world)


def test_an_old_capture_takes_colmaps_points_with_no_prompt_and_no_write(tiny_capture, capture_copy):
    write_colmap(capture_copy, "colmap/sparse/0")
    with transforms(capture_copy) as content:
        del content["ply_file_path"]
        content["applied_transform"] = np.eye(4)[:3].tolist()
    before = {path: path.stat().st_mtime_ns for path in capture_copy.rglob("*")}
    assert_same(load(capture_copy, 4), load(tiny_capture, 4))
    assert before == {path: path.stat().st_mtime_ns for path in capture_copy.rglob("*")}


def test_without_the_smaller_folder_photos_shrink_in_memory(tiny_capture, capture_copy):
    shutil.rmtree(capture_copy / "images_4")
    assert_same(load(capture_copy, 4), load(tiny_capture, 4))


@pytest.mark.parametrize(("max_side", "folder", "size"), [(96, "images", 96), (50, "images_4", 24), (16, "images", 16)])
def test_with_no_factor_the_largest_photos_that_fit_are_taken(tiny_capture, max_side, folder, size):
    frame = load(tiny_capture, max_side=max_side).train[0]
    assert (frame.path.parent.name, frame.size[0]) == (folder, size)


def test_photos_may_lie_beside_the_cameras(tiny_capture, capture_copy):
    shutil.rmtree(capture_copy / "images_4")
    with transforms(capture_copy) as content:
        for frame in content["frames"]:
            frame["file_path"] = (capture_copy / frame["file_path"]).rename(capture_copy / frame["file_path"][7:]).name
    assert_same(load(capture_copy, 4), load(tiny_capture, 4))


def test_a_colmap_model_may_have_no_points(capture_copy):
    write_colmap(capture_copy)
    (capture_copy / "transforms.json").unlink()
    (capture_copy / "sparse/0/points3D.txt").write_text("# 3D point list\n")
    assert load(capture_copy).points is None


def test_only_the_smaller_folder_need_exist(tiny_capture, capture_copy):
    shutil.rmtree(capture_copy / "images")
    assert_same(load(capture_copy), load(tiny_capture, 4))


def test_sizes_rounded_up_keep_the_field_of_view(tiny_capture, capture_copy):
    (capture_copy / "images_5").mkdir()
    for path in (capture_copy / "images").iterdir():
        Image.open(path).resize((20, 13)).save(capture_copy / "images_5" / path.name)
    view = load(capture_copy, 5).train[0].view()
    assert (view.width, view.height) == (20, 13)
    torch.testing.assert_close(view.resized(96, 64).intrinsics, load(tiny_capture).train[0].view().intrinsics)


def test_a_frames_own_size_beats_the_shared_one(capture_copy):
    with transforms(capture_copy) as content:
        frame = content["frames"][1]
        Image.open(capture_copy / frame["file_path"]).crop((9, 0, 70, 63)).save(capture_copy / frame["file_path"])
        frame.update(w=61, h=63, cx=content["cx"] - 9)
    cropped, whole = (frame.view() for frame in load(capture_copy).train[:2])
    assert (cropped.width, cropped.height, whole.width) == (61, 63, 96)
    assert cropped.intrinsics[0, 2] == pytest.approx(whole.intrinsics[0, 2] - 9)


@pytest.mark.parametrize(("count", "split"), [(2, (2, 0)), (3, (2, 1)), (9, (7, 2))])
def test_few_photos(capture_copy, count, split):
    with transforms(capture_copy) as content:
        del content["frames"][count:]
    capture = load(capture_copy)
    assert (len(capture.train), len(capture.held_out)) == split


def rewrite_points(folder, change):
    vertices = PlyData.read(folder / "sparse_pc.ply", mmap=False)["vertex"].data
    PlyData([PlyElement.describe(change(vertices), "vertex")]).write(folder / "sparse_pc.ply")


def test_repeated_and_broken_points_change_nothing(tiny_capture, capture_copy):
    def spoil(vertices):
        vertices = np.concatenate([vertices, vertices[:1].repeat(5)])
        vertices["x"][-1] = np.nan
        return vertices

    rewrite_points(capture_copy, spoil)
    assert_same(load(capture_copy), load(tiny_capture))
    assert seed_gaussians(load(capture_copy).points, 0).scales.log().isfinite().all()


@pytest.mark.parametrize("count", [0, 3])
def test_too_few_points_count_as_none(capture_copy, count):
    rewrite_points(capture_copy, lambda vertices: vertices[:count])
    assert load(capture_copy).points is None


def test_repainting_under_a_mask_changes_no_pixel_at_any_size(capture_copy):
    add_masks(capture_copy, 30)
    shutil.rmtree(capture_copy / "images_4")
    with transforms(capture_copy) as content:
        content["k1"] = 0.1
    frame = load(capture_copy, 4).train[0]
    before = [frame.read(scale) for scale in (1, 4)]
    image = Image.open(frame.path)
    image.paste((0, 255, 0), (0, 0, 30, 64))
    image.save(frame.path)
    for scale, pixels in zip((1, 4), before, strict=True):
        assert torch.equal(frame.read(scale).rgb, pixels.rgb)
        assert pixels.mask.float().mean() == pytest.approx(66 / 96, abs=0.06)


def colmap_with_fov_model(folder):
    write_colmap(folder, camera="FOV")
    (folder / "transforms.json").unlink()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "images/frame_0005.png").unlink(), r"frame_0005\.png does not exist"),
        (lambda folder: Image.new("RGB", (50, 64)).save(folder / "images/frame_0005.png"), r"0005\.png is 50x64"),
        (lambda folder: (folder / "sparse_pc.ply").unlink(), r"sparse_pc\.ply cannot be read"),
        (lambda folder: (folder / "transforms.json").write_text("{"), r"transforms\.json cannot be read as JSON"),
        (lambda folder: (folder / "transforms.json").unlink(), "holds no transforms.json"),
        (edit(lambda c: c["frames"][3].update(transform_matrix=[[np.nan] * 4] * 4)), r"0003\.png must be 4x4 finite"),
        (edit(lambda c: c["frames"][3].update(transform_matrix=(2 * np.eye(4)).tolist())), r"0003\.png .* scales"),
        (edit(lambda c: c.pop("fl_x")), r'"fl_x" of frame_0000\.png must be a finite number'),
        (edit(lambda c: c.update(frames=c["frames"][:1])), "one posed photo|stand at one point"),
        (edit(lambda c: c.update(camera_model="EQUIRECTANGULAR")), "EQUIRECTANGULAR is not supported"),
        (edit(lambda c: c.update(camera_model="THIN_PRISM_FISHEYE")), "THIN_PRISM_FISHEYE is not supported"),
        (colmap_with_fov_model, "cameras\\.txt: the camera model FOV is not supported"),
    ],
)
def test_a_broken_capture_gets_one_message_that_names_the_cause(capture_copy, damage, message):
    damage(capture_copy)
    with pytest.raises(UserError, match=message):
        load(capture_copy)
