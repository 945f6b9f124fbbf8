"""Taking the backbone's options from the run that its weights come from."""

import shutil

import pytest
import torch

from rosplat_ns.backbones.config import BackboneConfig
from splat_core.errors import UserError
from splat_core.stored.checkpoints import checkpoint_path
from tests.rosplat_ns.runs import FLAT, configure, saved, train

RELEASE = "small-re10k-256x256-view2"


@pytest.fixture
def run(capture, tmp_path):
    """A DepthSplat run's own config.yml, and checkpoints that only have the right names."""
    options = (
        f"--pipeline.model.backbone.{each}" for each in ("name depthsplat", f"release {RELEASE}", "scene-scale 2")
    )
    config = configure(capture, tmp_path, 1, " ".join(options))
    config.get_checkpoint_dir().mkdir()
    for step in (4, 30):
        checkpoint_path(config.get_checkpoint_dir(), step).touch()
    return config.get_base_dir()


def test_a_run_brings_its_options_unless_others_are_given(run, tmp_path):
    newest = run / "nerfstudio_models/step-000000030.ckpt"
    for weights in (run, newest.parent, newest):
        assert BackboneConfig(weights=weights).resolved() == BackboneConfig("depthsplat", newest, RELEASE, 2.0)
    assert BackboneConfig(weights=run, scene_scale=3.0).resolved().scene_scale == 3.0
    assert BackboneConfig(weights=shutil.copy(newest, tmp_path / "copy.ckpt")).resolved().name == "sweep"
    with pytest.raises(UserError, match="weights folder .* holds no checkpoint"):
        BackboneConfig(weights=tmp_path).build()


def test_a_config_file_is_never_executed_and_a_damaged_one_is_named(run, tmp_path):
    path = run / "config.yml"
    path.write_text(f"{path.read_text()}extra: !!python/object/apply:os.mkdir [{tmp_path}/ran]\n")
    assert BackboneConfig(weights=run).resolved().release == RELEASE and not (tmp_path / "ran").exists()
    path.write_text("pipeline: [")
    with pytest.raises(UserError, match="config.yml is damaged"):
        BackboneConfig(weights=run).resolved()


def test_a_backbone_from_another_package_must_be_named_by_the_user(capture, tmp_path):
    config = configure(capture, tmp_path, 1, f"{FLAT} --pipeline.keep-better False")
    train(config)
    with pytest.raises(UserError, match="tests.rosplat_ns.wall:build.*If you trust it"):
        BackboneConfig(weights=config.get_base_dir()).build()
    named = BackboneConfig("tests.rosplat_ns.wall:build", config.get_base_dir()).build()
    torch.testing.assert_close(named.state_dict(), saved(config, "_model.backbone."))
