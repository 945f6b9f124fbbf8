import codecs
import re
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
import torch
from plyfile import PlyData, PlyElement

from splat_core.capture.points import read_points
from splat_core.errors import UserError
from splat_core.ply import read_ply, write_ply
from splat_core.render import render
from tests.splat_core.render.dense import some_gaussians, some_view


@pytest.mark.parametrize("sh_degree", [None, 0, 3])
def test_a_scene_looks_the_same_from_its_file(tmp_path, sh_degree):
    scene = some_gaussians(sh_degree=sh_degree, max_opacity=0.99)
    write_ply(tmp_path / "a.ply", scene)
    ours, theirs = (render(gaussians, some_view()).color for gaussians in (read_ply(tmp_path / "a.ply"), scene))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_only_the_broken_gaussian_is_left_out(tmp_path):
    scene = some_gaussians(5)
    write_ply(tmp_path / "a.ply", replace(scene, means=scene.means.index_fill(0, torch.tensor(2), torch.nan)))
    assert torch.equal(read_ply(tmp_path / "a.ply").means, scene.means[[0, 1, 3, 4]])


def rewritten(path, change, **options):
    """`change` takes and gives the columns by name."""
    vertices = PlyData.read(path, mmap=False)["vertex"].data
    columns = change({name: vertices[name] for name in vertices.dtype.names})
    element = PlyElement.describe(np.rec.fromarrays(list(columns.values()), names=list(columns)), "vertex")
    PlyData([element], **options).write(path)
    return path


def without(*starts):
    return lambda columns: {name: values for name, values in columns.items() if not name.startswith(starts)}


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda columns: dict(sorted(columns.items())), {"comments": ["Vertical Axis: z"]}),
        (without("n"), {"text": True}),
        (lambda columns: {name: values.astype("f8") for name, values in columns.items()}, {"byte_order": ">"}),
        (lambda columns: {name: np.append(values, np.float32("nan")) for name, values in columns.items()}, {}),
    ],
)
def test_other_tools_layouts_read_the_same(tmp_path, change, options):
    write_ply(tmp_path / "a.ply", some_gaussians(sh_degree=2))
    expected = read_ply(tmp_path / "a.ply").map(torch.clone)
    found = read_ply(rewritten(tmp_path / "a.ply", change, **options))
    torch.testing.assert_close(vars(found.map(torch.Tensor.float)), vars(expected))


def test_colours_may_be_bytes(tmp_path):
    scene = some_gaussians(max_opacity=0.99)
    write_ply(tmp_path / "a.ply", scene)
    rgb = dict(zip(("red", "green", "blue"), (scene.colors * 255).round().byte().numpy().T, strict=True))
    found = read_ply(rewritten(tmp_path / "a.ply", lambda columns: without("f_")(columns) | rgb))
    torch.testing.assert_close(render(found, some_view()).color, render(scene, some_view()).color, atol=3e-3, rtol=0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (without("f_", "scale", "rot", "opacity"), "is not a 3D Gaussian splat"),
        (without("scale_1"), "have no scale_1"),
        (without("f_rest_8"), "has 8 f_rest values"),
        (lambda columns: columns | {"filter_3D": columns["x"]}, "3D filter"),
        (lambda columns: {"packed_position": columns["x"].view("u4")}, "compressed"),
        (lambda columns: {name: values[:0] for name, values in columns.items()}, "holds no Gaussians"),
    ],
)
def test_what_cannot_be_drawn_is_refused(tmp_path, change, cause):
    write_ply(tmp_path / "a.ply", some_gaussians(sh_degree=1))
    with pytest.raises(UserError, match=f"a.ply .*{cause}"):
        read_ply(rewritten(tmp_path / "a.ply", change))


@pytest.mark.parametrize("length", [0, 2, 200, 3000])
def test_a_cut_file_is_refused(tmp_path, length):
    write_ply(path := tmp_path / "a.ply", some_gaussians())
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(UserError, match="a.ply cannot be read"):
        read_ply(path)


@pytest.mark.parametrize("is_text", [False, True])
@pytest.mark.parametrize(
    "line",
    [
        "comment Küche".encode(),
        "comment Küche".encode("latin-1"),
        "obj_info 台所".encode("shift-jis"),
        "comment \N{NEXT LINE}\N{LINE SEPARATOR} end_header".encode(),
    ],
)
def test_a_comment_s_encoding_does_not_matter_to_a_splat_or_to_points(tmp_path, line, is_text):
    write_ply(path := tmp_path / "a.ply", scene := some_gaussians())
    plain = rewritten(path, dict, text=is_text).read_bytes()
    path.write_bytes(codecs.BOM_UTF8 * is_text + plain.replace(b"element", line + b"\nelement", 1))
    assert torch.equal(read_ply(path).means, scene.means) and np.array_equal(read_points(path)[0], scene.means)


@pytest.mark.parametrize("is_text", [False, True])
@pytest.mark.parametrize("ends", [[b"\r\n"], [b"\r"], [b"\r\n", b"\n"], [b" \n"]], ids=repr)
def test_a_header_s_lines_may_end_in_any_way(tmp_path, ends, is_text):
    scene = some_gaussians()
    scene.means[0, 0] = np.frombuffer(b"\n\0\0?", "<f4").item()  # Binary data may start as a line end does.
    write_ply(path := tmp_path / "a.ply", scene)
    header, last, rows = rewritten(path, dict, text=is_text).read_bytes().partition(b"end_header\n")
    path.write_bytes(b"".join(map(bytes.__add__, (header + last).splitlines(), cycle(ends))) + rows)
    assert torch.equal(read_ply(path).means, scene.means)


@pytest.mark.parametrize(
    ("change", "comments"), [(without("scale_2"), []), (dict, ["SplatRenderMode: 2dgs"])], ids=["no third", "tagged"]
)
def test_flat_gaussians_get_a_very_thin_third_axis(tmp_path, change, comments):
    write_ply(path := tmp_path / "a.ply", scene := some_gaussians())
    scales = read_ply(rewritten(path, change, comments=comments)).scales
    torch.testing.assert_close(scales[:, :2], scene.scales[:, :2])
    assert ((scales[:, 2] > 0) & (scales[:, 2] < 0.01 * scales[:, :2].amin(1))).all()


@pytest.mark.parametrize("read", [read_ply, read_points])
@pytest.mark.parametrize("is_text", [False, True])
@pytest.mark.parametrize(
    "promise", [b"element vertex 4000000000000", b"element face 4000000000000\nproperty list uchar int v\n\\g<0>"]
)
def test_a_count_that_the_file_cannot_hold_takes_no_memory(tmp_path, read, is_text, promise):
    write_ply(path := tmp_path / "a.ply", some_gaussians(3))
    path.write_bytes(re.sub(b"element vertex 3", promise, rewritten(path, dict, text=is_text).read_bytes()))
    with pytest.raises(UserError, match="a.ply cannot be read.*cut short"):
        read(path)
