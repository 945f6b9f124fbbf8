"""`rosplat-predict`."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from rosplat_ns.data.scene import ScenePhotos
from rosplat_ns.predict_command import main
from splat_core.capture.digests import among
from splat_core.capture.points import read_points
from splat_core.host.capture import default_parser, load_capture
from splat_core.photometric.metrics import psnr
from splat_core.ply import read_ply
from splat_core.render import render
from splat_core.stored.scene import open_scene
from splat_core.view import View
from tests.splat_core.capture.editing import move
from tests.splat_core.geometry.test_transform import random_similarity


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(capture, options=""):
        arguments = f"rosplat-predict {capture} --output {tmp_path}/scene.ply --inputs.views 6 --device cpu {options}"
        monkeypatch.setattr("sys.argv", arguments.split())
        main()
        return read_ply(tmp_path / "scene.ply")

    return run


def read_views(capture):
    meta = json.loads((capture / "transforms.json").read_text())
    intrinsics = torch.tensor([[meta["fl_x"], 0, meta["cx"]], [0, meta["fl_y"], meta["cy"]], [0, 0, 1]])
    return meta, [
        View.from_opengl(torch.tensor(each["transform_matrix"])[:3], intrinsics, 64, 48) for each in meta["frames"]
    ]


def pictures(gaussians, views):
    return torch.cat([render(gaussians, view).color.clamp(0, 1) for view in views])


def shows_the_photos(images, capture):
    """With under half the error of their mean colour, which a scene in a wrong frame cannot beat."""
    photos = (
        torch.cat([torch.from_numpy(np.array(Image.open(path))) for path in sorted(capture.glob("images/*"))]) / 255
    )
    return psnr(images, photos) > psnr(photos.mean((0, 1)), photos) + 3


def write_moved_colmap(capture, folder, similarity):
    """The same capture in another frame and format. Returns its views."""
    meta, views = read_views(capture)
    shutil.copytree(capture / "images", folder / "images")
    model, scale, moved, lines = folder / "sparse/0", similarity[0, :3].norm(), [], []
    model.mkdir(parents=True)
    for number, view in enumerate(views):
        pose = view.world_to_camera @ similarity.inverse()
        pose[:3] *= scale
        moved.append(View(pose, view.intrinsics, 64, 48))
        values = [*np.roll(Rotation.from_matrix(pose[:3, :3].numpy()).as_quat(), 1), *pose[:3, 3].tolist()]
        lines.append(f"{number + 1} {' '.join(map(str, values))} 1 frame_{number:04d}.png\n\n")
    (model / "images.txt").write_text("".join(lines))
    (model / "cameras.txt").write_text(f"1 PINHOLE 64 48 {meta['fl_x']} {meta['fl_y']} {meta['cx']} {meta['cy']}\n")
    points = (
        torch.from_numpy(read_points(capture / "sparse_pc.ply")[0]).float() @ similarity[:3, :3].T + similarity[:3, 3]
    )
    (model / "points3D.txt").write_text(
        "".join(f"{n} {x} {y} {z} 9 9 9 0.1 1 0\n" for n, (x, y, z) in enumerate(points.tolist()))
    )
    return moved


def test_the_file_is_in_the_captures_own_frame_whatever_that_is(capture, tmp_path, run):
    original = pictures(run(capture), read_views(capture)[1])
    assert shows_the_photos(original, capture)
    views = write_moved_colmap(capture, tmp_path / "colmap", random_similarity(40.0))
    assert psnr(pictures(run(tmp_path / "colmap"), views), original) > 30


def test_a_capture_without_points_keeps_the_frame_of_its_transforms_file(capture, tmp_path, run):
    data = shutil.copytree(capture, tmp_path / "bare")
    meta, views = read_views(data)
    del meta["ply_file_path"]
    meta["applied_transform"] = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]]
    (data / "transforms.json").write_text(json.dumps(meta))
    assert shows_the_photos(pictures(run(data), views), capture)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--output scene.obj", "must name a .ply"),
        ("--inputs.views 999", "2 to 256"),
        ("--backbone.weights gone.ckpt", "gone.ckpt does not exist"),
    ],
)
def test_bad_options_end_with_a_message(capture, run, options, message):
    with pytest.raises(SystemExit, match=message):
        run(capture, options)


def test_a_geo_referenced_capture_keeps_its_place_and_its_precision(capture, tmp_path, run):
    plain, shift = run(capture), (500_000.3, 4_500_000.7, 100.0)
    move(data := shutil.copytree(capture, tmp_path / "utm"), shift=shift)
    far, views = run(data), read_views(capture)[1]
    back = replace(far, means=far.means - torch.tensor(shift, dtype=torch.double))
    assert psnr(pictures(back, views), pictures(plain, views)) > 40
    assert plain.means.dtype == torch.float32  # As every viewer expects.


def test_the_advice_on_exif_names_this_commands_own_option(capture, tmp_path, run):
    data, exif = shutil.copytree(capture, tmp_path / "turned"), Image.Exif()
    exif[274] = 3
    for path in data.glob("images/*"):
        Image.open(path).save(path, exif=exif)
    with pytest.raises(SystemExit, match="Set --exif to 'stored'"):
        run(data)
    assert shows_the_photos(pictures(run(data, "--exif stored"), read_views(capture)[1]), capture)


@pytest.mark.parametrize(
    ("options", "count"), [("", 6), ("--inputs.views None", 17), ("--inputs.views None --no-fit-photos", 5)]
)
def test_the_file_names_exactly_the_photos_that_shaped_it(capture, tmp_path, run, monkeypatch, options, count):
    read, posed, photos = set(), ScenePhotos.inputs, ScenePhotos.photos
    monkeypatch.setattr(ScenePhotos, "inputs", lambda scene, chosen: read.update(chosen) or posed(scene, chosen))
    monkeypatch.setattr(ScenePhotos, "photos", lambda scene, *some: read.update(some[0]) or photos(scene, *some))
    monkeypatch.setattr("rosplat_ns.data.scene.views_needed", lambda *_: 5)
    run(capture, options)
    whole = load_capture(replace(default_parser(capture), eval_mode="fraction", train_split_fraction=1.0))
    named = among(open_scene(tmp_path / "scene.ply").sources, whole.train, whole.record.placement)
    assert {frame.name for frame in named} == {whole.train[index].name for index in read} and len(read) == count
