import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from plyfile import PlyData
from scipy.spatial.transform import Rotation

from hires_splat.export.options import ExportOptions
from hires_splat.export.run import export, export_scene
from splat_core.errors import UserError
from splat_core.ply import read_ply, write_ply
from splat_core.render import render
from splat_core.stored.scene import open_scene
from tests.commands.shell import run
from tests.hires_splat.export.conftest import STORED
from tests.hires_splat.export.readers import read_as_inria_does, read_spz
from tests.hires_splat.export.scenes import capture_views, cloud, looking, picture, psnr
from tests.splatsure_ns.runs import configure, train

RUNS = [(1, "splatsure"), (1, "rosplat"), (2, "splatsure"), (2, "rosplat"), (3, "splatsure"), (4, "splatsure")]
CAPTURE = STORED / "format-1/capture"


def assert_shows_the_run(exported, folder, capture):
    """From the capture's own cameras, as the run does from those that nerfstudio's record of its frame gives."""
    stored, scene = json.loads((folder / "dataparser_transforms.json").read_text()), open_scene(folder).gaussians
    to_run = torch.cat([torch.tensor(stored["transform"]), torch.eye(4)[3:]])
    for view in capture_views(capture, zoom=2)[1:4]:
        pose = view.world_to_camera @ to_run.inverse()
        pose[:3, 3] *= stored["scale"]
        assert psnr(picture(exported, view), picture(scene, replace(view, world_to_camera=pose))) > 45


@pytest.mark.parametrize(("version", "method"), RUNS)
def test_every_stored_run_exports_without_its_capture(lone_run, tmp_path, version, method):
    folder = lone_run(version, method)
    export_scene(folder / "config.yml", [tmp_path / f"a.{kind}" for kind in ("ply", "spz", "html")])
    exported = read_as_inria_does(tmp_path / "a.ply")
    assert_shows_the_run(exported, folder, STORED / f"format-{version}/capture")
    assert len(read_spz((tmp_path / "a.spz").read_bytes())[0]) == len(exported)
    assert (tmp_path / "a.spz").stat().st_size < (tmp_path / "a.ply").stat().st_size / 10


def test_a_tilted_capture_gets_its_own_frame_back_and_an_upright_spz(capture_copy, tmp_path):
    turn = Rotation.from_euler("xyz", (40, 20, 70), degrees=True).as_matrix()
    listed = json.loads((capture_copy / "transforms.json").read_text())
    for frame in listed["frames"]:
        pose = np.array(frame["transform_matrix"])
        pose[:3] = turn @ pose[:3] * [1, 1, 1, 10] + np.outer([30, -20, 5], [0, 0, 0, 1])
        frame["transform_matrix"] = pose.tolist()
    (capture_copy / "transforms.json").write_text(json.dumps(listed))
    points = PlyData.read(capture_copy / listed["ply_file_path"], mmap=False)
    vertices = points["vertex"]
    moved = 10 * turn @ np.stack([vertices[axis] for axis in "xyz"]) + [[30], [-20], [5]]
    vertices["x"], vertices["y"], vertices["z"] = moved
    points.write(capture_copy / listed["ply_file_path"])
    config = configure(capture_copy, tmp_path / "out", 4, model__start="points", model__max_gaussians=2000)
    train(config)
    export_scene(config.get_base_dir(), [tmp_path / "a.ply", tmp_path / "a.spz"])

    exported, view = read_as_inria_does(tmp_path / "a.ply"), capture_views(capture_copy)[3]
    assert_shows_the_run(exported, config.get_base_dir(), capture_copy)
    photo = torch.from_numpy(np.array(Image.open(capture_copy / listed["frames"][3]["file_path"]))) / 255
    as_ns_export = open_scene(config.get_base_dir()).gaussians
    assert psnr(picture(exported, view), photo) > psnr(picture(as_ns_export, view), photo) + 3

    # The room was built with z up. Whatever the order, heights that agree have the same quantiles.
    heights = (exported.means.double() @ torch.from_numpy(turn[:, 2])).sort().values
    in_spz = read_spz((tmp_path / "a.spz").read_bytes())[0].means[:, 1].double().sort().values
    heights, in_spz = ((values - values.mean()) / values.std() for values in (heights, in_spz))
    assert (heights - in_spz).abs().mean() < 0.03


@pytest.mark.parametrize(("scale", "shift"), [(1e-5, 0), (1e5, 0), (1, 5e6)])
def test_an_spz_is_the_same_in_any_units(tmp_path, scale, shift):
    scene = cloud(degree=2)
    for name, each in {"a": scene, "b": replace(scene, means=scene.means.double() * scale + shift)}.items():
        write_ply(tmp_path / f"{name}.ply", replace(each, scales=scene.scales * scale) if name == "b" else each)
        export_scene(tmp_path / f"{name}.ply", [tmp_path / f"{name}.spz"])
    view = looking((0, 1, 3), up=(0, 1, 0))
    first, second = (render(read_spz((tmp_path / f"{name}.spz").read_bytes())[0], view) for name in "ab")
    assert first.alpha.mean() > 0.1 and psnr(first.color, second.color) > 45


@pytest.mark.parametrize(
    ("comments", "option", "up"),
    [
        ([], None, (0, -1, 0)),
        (["Vertical Axis: z"], None, (0, 0, 1)),
        (["Vertical Axis: z"], "minus-x", (-1, 0, 0)),
        (["Exported from Brush", "Vertical axis: y"], None, (0, -1, 0)),
        (["Exported from Brush", "Vertical axis: 0.48 -0.6 0.64"], None, (0.48, -0.6, -0.64)),
        (["Vertical axis: z", "Vertical axis: [1, 0, 0]", "Vertical axis: 0 0 0"], None, (1, 0, 0)),
    ],
)
def test_which_way_a_bare_ply_stands(tmp_path, comments, option, up):
    scene = cloud(degree=0)
    scene.means[0] = 50 * torch.tensor(up)
    write_ply(tmp_path / "a.ply", scene, comments)
    export(ExportOptions(tmp_path / "a.ply", tmp_path / "a.spz", up=option))
    means = read_spz((tmp_path / "a.spz").read_bytes())[0].means
    spire = means[means.norm(dim=1).argmax()]
    assert spire[1] > 0.99 * spire.norm()


@pytest.mark.parametrize(
    ("comments", "is_antialiased"),
    [
        (["SplatRenderMode: mip"], True),
        (["postshot.anti_aliasing=1"], True),
        (["antialiased 1"], True),
        (["postshot.anti_aliasing=0"], False),
        (["SplatRenderMode: mip", "SplatRenderMode: default"], False),
    ],
)
def test_another_tool_s_mode_is_kept_through_every_format(tmp_path, comments, is_antialiased):
    write_ply(tmp_path / "a.ply", cloud(5), comments)
    for source, output in [("a.ply", "b.ply"), ("b.ply", "c.spz"), ("c.spz", "d.ply")]:
        export_scene(tmp_path / source, [tmp_path / output])
    assert read_spz((tmp_path / "c.spz").read_bytes())[1] == is_antialiased
    assert (b"\ncomment SplatRenderMode: mip\n" in (tmp_path / "d.ply").read_bytes()) == is_antialiased


def test_our_spz_finds_its_way_back_to_the_capture(lone_run, tmp_path):
    export_scene(lone_run(2, "rosplat"), [tmp_path / "a.ply", tmp_path / "a.spz"])
    export_scene(tmp_path / "a.spz", [tmp_path / "b.ply"])
    direct, returned = (read_as_inria_does(tmp_path / name) for name in ("a.ply", "b.ply"))
    assert min(psnr(picture(direct, view), picture(returned, view)) for view in capture_views(CAPTURE)) > 30


def test_an_spz_does_not_tell_where_on_a_map_it_was_taken(tmp_path):
    scene = cloud()
    write_ply(tmp_path / "a.ply", replace(scene, means=scene.means.double() + torch.tensor([5e5, 45e5, 100])))
    export_scene(tmp_path / "a.ply", [tmp_path / "a.spz"])
    comment = (tmp_path / "a.spz").read_bytes()[10:].partition(b"\0")[0]
    assert max(map(float, re.findall(rb"(\d+)\.", comment))) < 1000


def test_held_out_cameras_have_no_say_in_pruning(lone_run, tmp_path):
    export_scene(folder := lone_run(2, "rosplat"), [tmp_path / "a.ply"])
    (checkpoint,) = folder.glob("*/*.ckpt")
    state = torch.load(checkpoint)
    state["capture"]["split"].update(val=[], test=[])
    torch.save(state, checkpoint)
    export_scene(folder, [tmp_path / "b.ply"])
    assert (tmp_path / "a.ply").read_bytes() == (tmp_path / "b.ply").read_bytes()


def test_an_exported_ply_stands_as_its_run_does(lone_run, tmp_path):
    export_scene(lone_run(), [tmp_path / "a.ply", tmp_path / "a.spz"])
    export_scene(tmp_path / "a.ply", [tmp_path / "b.spz"])
    first, second = (read_spz((tmp_path / f"{name}.spz").read_bytes())[0] for name in "ab")
    torch.testing.assert_close(vars(first), vars(second), atol=0.07, rtol=0)


def test_a_capture_gives_cameras_to_a_scene_without_any(lone_run, tmp_path):
    folder = lone_run(1, "rosplat")
    write_ply(tmp_path / "theirs.ply", scene := open_scene(folder).gaussians)
    for source in (folder, tmp_path / "theirs.ply"):
        export(ExportOptions(source, tmp_path / "a.ply", capture=CAPTURE))
        assert len(exported := read_ply(tmp_path / "a.ply")) < len(scene)
        assert_shows_the_run(exported, folder, CAPTURE)
    write_ply(tmp_path / "other.ply", cloud())
    with pytest.raises(UserError, match="other.ply does not line up"):
        export(ExportOptions(tmp_path / "other.ply", tmp_path / "a.ply", capture=CAPTURE))


def test_a_capture_s_points_are_never_replaced(lone_run, tmp_path):
    capture = shutil.copytree(CAPTURE, tmp_path / "capture")
    with pytest.raises(UserError, match="sparse_pc.ply is an input"):
        export(ExportOptions(lone_run(1), capture / "sparse_pc.ply", capture=capture, overwrite=True))


def test_a_config_is_read_but_not_executed(lone_run, tmp_path):
    config = lone_run() / "config.yml"
    text = config.read_text().replace("rasterize_mode: classic", "rasterize_mode: antialiased")
    config.write_text(f"{text}extra: !!python/object/apply:os.mkdir ['{tmp_path / 'made'}']\n")
    export_scene(config, [tmp_path / "a.spz"])
    assert read_spz((tmp_path / "a.spz").read_bytes())[1] == 1 and not (tmp_path / "made").exists()


@pytest.mark.parametrize("name", ["a.ply", "a.spz", "a.HTML"])
def test_only_an_earlier_export_is_replaced_unasked(tmp_path, name):
    write_ply(scene := tmp_path / "scene.ply", cloud(5))
    theirs = shutil.copy(scene, tmp_path / name)
    with pytest.raises(UserError, match=f"{name} exists"):
        export_scene(scene, [tmp_path / "first.spz", theirs])
    assert theirs.read_bytes() == scene.read_bytes() and not (tmp_path / "first.spz").exists()
    export(ExportOptions(scene, theirs, overwrite=True))
    export(ExportOptions(scene, theirs))


@pytest.mark.parametrize(
    ("scene", "output", "message"),
    [
        ("gone.ply", "a.spz", "gone.ply does not exist"),
        ("cut.ply", "a.spz", "cut.ply cannot be read"),
        ("clear.ply", "a.spz", "clear.ply has no Gaussian that shows"),
        ("run/results.json", "a.spz", "results.json is neither"),
        ("folder.spz", "a.spz", "folder.spz holds no checkpoint"),
        ("run", "a.spz", "config.yml is damaged"),
        ("good.ply", "a.glb", "a.glb does not"),
        ("good.ply", "folder.spz", "folder.spz is not one"),
        ("good.ply", "run/../good.ply", "good.ply is an input"),
        ("good.ply", "good.ply/a.spz", "a.spz could not be written"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(lone_run, tmp_path, scene, output, message):
    (lone_run() / "config.yml").write_text("pipeline: [")
    write_ply(tmp_path / "good.ply", cloud(5))
    write_ply(tmp_path / "clear.ply", replace(cloud(5), opacities=torch.zeros(5)))
    (tmp_path / "cut.ply").write_bytes((tmp_path / "good.ply").read_bytes()[:-9])
    (tmp_path / "folder.spz").mkdir()
    before = set(tmp_path.rglob("*"))
    with pytest.raises(UserError, match=message):
        export(ExportOptions(tmp_path / scene, tmp_path / output, overwrite=True))
    assert set(tmp_path.rglob("*")) == before


def test_the_command(lone_run, tmp_path):
    output = run("hires-splat", "export", lone_run(2, "rosplat"), "--output", tmp_path / "new/a.spz", "--no-prune")
    assert "Keeping 3,069 of 3,069" in output and len(read_spz((tmp_path / "new/a.spz").read_bytes())[0]) == 3069
