"""Runs that earlier releases saved. Never regenerate them: if one stops opening, mend the code or add a migration."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.utils.eval_utils import eval_setup
from PIL import Image

from tests.splat_core.capture.editing import edit, move, only_colmap, write_colmap
from tests.splatsure_ns.runs import configure, prepare

STORED = Path(__file__).with_name("stored_runs")


@pytest.fixture(
    params=sorted(STORED.glob("*/outputs/*/*/*/config.yml")), ids=lambda path: f"{path.parts[-6]}-{path.parts[-3]}"
)
def config_path(request, tmp_path, monkeypatch):
    """Their paths are relative to the version's folder."""
    version = request.param.parents[4]
    monkeypatch.chdir(shutil.copytree(version, tmp_path / "copy"))
    return request.param.relative_to(version)


def test_a_stored_run_scores_what_it_did(config_path):
    metrics = eval_setup(config_path)[1].get_average_eval_image_metrics()
    stored = json.loads(config_path.with_name("results.json").read_text())
    assert {name: metrics[name] for name in stored} == pytest.approx(stored, abs=0.02)


def test_a_stored_run_trains_on(config_path):
    config = yaml.load(config_path.read_text(), Loader=yaml.Loader)
    config.max_num_iterations += 2
    trainer = config.setup()
    trainer.setup()
    assert trainer.steps_done == config.max_num_iterations - 2
    trainer.train()
    assert trainer.steps_done == config.max_num_iterations
    assert len(eval_setup(config_path)[1].datamanager.capture.record.thumbnails) == 3  # Saved in today's format.


def held_out(config_path):
    return eval_setup(config_path)[1].datamanager.capture.held_out


def test_a_stored_run_keeps_its_frame_when_a_photo_is_removed(config_path, capsys):
    before = held_out(config_path)[0]
    edit(lambda content: content["frames"].pop(3))(Path("capture"))
    torch.testing.assert_close(held_out(config_path)[0].camera_to_world, before.camera_to_world)
    assert re.search("stored no split|1 of the run's photos", capsys.readouterr().out)


def test_a_stored_run_refuses_another_capture(config_path):
    move(Path("capture"), 3.0)
    with pytest.raises(SystemExit, match="not the capture"):
        held_out(config_path)


@pytest.fixture
def format_1(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "format-1", tmp_path / "copy"))
    return Path("outputs/capture/splatsure/run/config.yml")


def test_a_new_command_carries_on_from_format_1(format_1):
    stored = eval_setup(format_1)[1].model
    config = configure(Path("capture"), Path("later"), 2)
    config.load_dir = format_1.with_name("nerfstudio_models")
    model = prepare(config).pipeline.model
    assert all(torch.equal(value, stored.gauss_params[name]) for name, value in model.gauss_params.items())


def test_format_1_keeps_the_first_colmap_model_and_its_split_by_id(format_1):
    write_colmap(Path("capture"), keep=slice(5, None, -1))
    only_colmap(Path("capture"), model="sparse/1")
    format_1.with_name("dataparser_transforms.json").unlink()  # It is the frame of the transforms.json.
    assert [frame.path.stem for frame in held_out(format_1)] == ["frame_0005"]


def test_format_1_keeps_the_sizes_that_it_chose(format_1):
    (before,) = {frame.size for frame in held_out(format_1)}
    text = format_1.read_text().replace("downscale_factor: 4", "downscale_factor: null")
    format_1.write_text(text.replace("max_target_side: 4096", f"max_target_side: {4 * max(before)}"))
    manager = eval_setup(format_1)[1].datamanager
    assert (manager.capture.train[0].size, manager.output_scale) == (before, 4)


def test_format_1_shows_the_floor_that_its_weight_maps_have(format_1):
    (maps := format_1.with_name("weight_maps")).mkdir()
    Image.fromarray(np.array([[153, 255]], np.uint8)).save(maps / "00000_frame_0001.png")
    assert eval_setup(format_1)[1].model.weight_floor.item() == pytest.approx(0.6)


def test_format_1_keeps_the_lens_that_it_was_fitted_to(format_1, capsys):
    edit(lambda content: content.update(is_fisheye=True))(Path("capture"))
    assert not held_out(format_1)[0].lens.fisheye
    assert "9 photos have other cameras now than the run" in capsys.readouterr().out


def test_format_1_keeps_the_rounded_cameras_that_nerfstudios_parser_gave_it(format_1, capsys):
    move(Path("capture"), shift=(500_000.3, 4_500_000.7, 100))
    parsed = (
        NerfstudioDataParserConfig(data=Path("capture"), eval_mode="interval").setup().get_dataparser_outputs("val")
    )
    parsed.save_dataparser_transform(format_1.with_name("dataparser_transforms.json"))
    torch.testing.assert_close(
        torch.stack([frame.camera_to_world for frame in held_out(format_1)]), parsed.cameras.camera_to_worlds
    )
    assert "has changed" not in capsys.readouterr().out
