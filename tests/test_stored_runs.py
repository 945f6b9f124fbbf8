"""Runs that earlier releases saved. Never regenerate them: if one stops opening, mend the code or add a migration."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from nerfstudio.utils.eval_utils import eval_setup

STORED = Path(__file__).with_name("stored_runs")


@pytest.fixture(params=sorted(STORED.glob("*/outputs/*/*/*/config.yml")), ids=lambda path: path.parts[-3])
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
