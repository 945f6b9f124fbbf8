"""`rosplat-predict` keeps the rule for replacing a file. `export` and `score` have theirs among their own tests."""

import shutil
from dataclasses import replace

import pytest

from hires_splat.export.run import export_scene
from rosplat_ns.data.options import InputConfig
from rosplat_ns.predict_command import Predict
from splat_core.errors import UserError


def test_a_prediction_replaces_only_an_earlier_one_unasked_and_never_the_capture_s_points(capture_copy, tmp_path):
    points = capture_copy / "sparse_pc.ply"
    before = points.read_bytes()
    command = Predict(capture_copy, points, InputConfig(views=2, pixels=48 * 32), device="cpu")
    with pytest.raises(UserError, match="sparse_pc.ply is an input"):
        command.run()
    with pytest.raises(UserError, match="sparse_pc.ply is an input"):
        replace(command, overwrite=True).run()
    assert points.read_bytes() == before

    command = replace(command, output=shutil.copy(points, tmp_path / "theirs.ply"))
    with pytest.raises(UserError, match="theirs.ply exists"):
        command.run()
    replace(command, overwrite=True).run()
    command.run()
    export_scene(command.output, [tmp_path / "export.ply"])
    with pytest.raises(UserError, match="export.ply exists"):
        replace(command, output=tmp_path / "export.ply").run()
