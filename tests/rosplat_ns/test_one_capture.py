"""`ns-train rosplat` on one capture."""

import json
import shutil
from copy import deepcopy

import numpy as np
import pytest
import torch
from nerfstudio.viewer.utils import parse_object
from nerfstudio.viewer.viewer_elements import ViewerElement
from PIL import Image

from rosplat_ns.backbones.config import BackboneConfig
from rosplat_ns.backbones.depthsplat.releases import file_name
from rosplat_ns.backbones.sweep import SweepBackbone, load_sweep
from rosplat_ns.options import NormalizationConfig
from rosplat_ns.prediction import ScenePredictor
from rosplat_ns.training.loss import Target
from splat_core.errors import UserError
from splat_core.photometric.metrics import psnr
from splat_core.ply import read_ply
from splat_core.render import render
from splat_core.stored.checkpoints import all_checkpoints
from tests.rosplat_ns.backbones.depthsplat.seeded import seeded_state
from tests.rosplat_ns.runs import FLAT, configure, reopen, saved, train
from tests.rosplat_ns.wall import Flat

BACKBONE = "_model.backbone."


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: pytest.fail("A download was started."))


@pytest.fixture(scope="module")
def untrained(capture, tmp_path_factory):
    config = configure(capture, tmp_path_factory.mktemp("untrained"), 0)
    config.pipeline.model.inputs.views = 8
    config.save_config()
    train(config)
    return config


def test_no_steps_leave_the_shipped_weights_and_a_scene_that_beats_copying(untrained):
    torch.testing.assert_close(saved(untrained, BACKBONE), load_sweep().state_dict())
    pipeline = reopen(untrained)
    metrics, capture = pipeline.get_average_eval_image_metrics(), pipeline.datamanager.capture
    copies = [max(psnr(a.read().rgb / 255, b.read().rgb / 255) for b in capture.train) for a in capture.held_out]
    assert min(metrics["psnr"], metrics["psnr_nearest"]) > np.mean(copies) + 2


@pytest.mark.parametrize("option", ["fit-photos False", "normalization.mode coverage"])
def test_the_papers_modes_stay_feed_forward_and_so_can_ours(capture, tmp_path, option):
    pipeline = train(configure(capture, tmp_path, 0, f"{FLAT} --pipeline.model.{option}")).pipeline
    assert pipeline.model.means.equal(pipeline.model.predict(pipeline.scene.covering(4)).means)


def test_a_run_from_before_the_fit_existed_previews_without_it(capture, tmp_path):
    train(config := configure(capture, tmp_path, 0, FLAT))
    path = config.get_base_dir() / "config.yml"
    path.write_text(path.read_text().replace("    fit_photos: true\n", ""))
    pipeline = reopen(config)
    pipeline.rosplat.views.value = 3
    pipeline.rosplat.views.cb_hook(pipeline.rosplat.views)
    assert pipeline.model.scene().means.equal(pipeline.model.predict(pipeline.scene.covering(3)).means)


def test_opening_a_run_predicts_nothing_and_reads_no_photo(untrained, monkeypatch):
    monkeypatch.setattr(SweepBackbone, "forward", lambda *_: pytest.fail("The scene was predicted again."))
    monkeypatch.setattr("splat_core.capture.frame.Frame.read", lambda *_: pytest.fail("A photo was read."))
    pipeline = reopen(untrained)
    pipeline.before_save()
    assert pipeline.model.means.equal(saved(untrained)["gauss_params.means"])


def test_viewer_controls_change_the_picture_but_not_what_is_saved_or_scored(untrained):
    pipeline = reopen(untrained)
    views, mode = sorted((each for _, each in parse_object(pipeline, ViewerElement, "")), key=lambda each: each.name)
    camera, score = pipeline.datamanager.eval_item(0)[0], pipeline.score_held_out(0)[0]
    pictures = []
    for views.value, mode.value in [(8, "surface"), (3, "surface"), (3, "off"), (8, "surface")]:
        mode.cb_hook(mode)
        pictures.append(pipeline.model.get_outputs_for_camera(camera)["rgb"])
        if mode.value == "off":
            assert pipeline.score_held_out(0)[0] == score
            torch.testing.assert_close(pipeline.state_dict(), saved(untrained, ""))
    assert not pictures[0].equal(pictures[1]) and not pictures[1].equal(pictures[2]) and pictures[3].equal(pictures[0])


@pytest.mark.parametrize(("typed", "taken"), [(0, 2), (2.5, 2), (3.7, 4), (999, 14)])
def test_the_viewer_takes_the_nearest_possible_number_of_views_and_says_that_it_works(untrained, typed, taken):
    controls, said = reopen(untrained).rosplat, []
    controls.views.say, controls.views.value = said.append, typed
    controls.views.cb_hook(controls.views)
    assert controls.views.value == taken and said == [f"Predicting from {taken} views…", f"Showing {taken} views."]


def test_training_moves_the_scene_and_never_sees_a_held_out_photo(capture, untrained, tmp_path):
    spoiled = shutil.copytree(capture, tmp_path / "spoiled")
    for number in (0, 8, 16):
        Image.new("RGB", (64, 48), "magenta").save(spoiled / "images" / f"frame_{number:04d}.png")
    states = []
    for data in (capture, spoiled):
        config = configure(data, tmp_path / "out", 2)
        config.pipeline.keep_better = False
        pipeline = train(config).pipeline
        states.append(saved(config))
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert any(not value.equal(states[0][f"backbone.{key}"]) for key, value in saved(untrained, BACKBONE).items())
    predictor = ScenePredictor(pipeline.model.backbone.eval(), pipeline.scene, pipeline.device, NormalizationConfig())
    torch.testing.assert_close(states[1]["gauss_params.means"], predictor.whole(4)[0].gaussians.means)

    trained = BackboneConfig(weights=all_checkpoints(config.get_checkpoint_dir())[-1]).build()
    torch.testing.assert_close(trained.state_dict(), saved(config, BACKBONE))


@pytest.mark.parametrize(("brightness", "kept"), [(1, "trained"), (0, "starting")])
def test_only_helpful_training_is_kept(capture, tmp_path, capsys, monkeypatch, brightness, kept):
    monkeypatch.setattr(
        "rosplat_ns.training.step.Target", lambda view, image, mask: Target(view, brightness * image, mask)
    )
    config = configure(capture, tmp_path, 4, f"{FLAT} --optimizers.backbone.optimizer.lr 0.01")
    train(config)
    assert f"Keeping the {kept} weights" in capsys.readouterr().out
    assert saved(config, BACKBONE)["head.weight"].any() == (kept == "trained")


@pytest.mark.parametrize("since", ["nothing changed", "new weights", "an old checkpoint"])
def test_a_resumed_run_goes_back_only_to_weights_that_it_had(capture, tmp_path, monkeypatch, since):
    monkeypatch.setattr("rosplat_ns.training.step.Target", lambda view, image, mask: Target(view, 0 * image, mask))
    options = f"{FLAT} --optimizers.backbone.optimizer.lr 0.01"
    first = configure(capture, tmp_path / "first", 2, f"{options} --pipeline.keep-better False")
    train(first)
    if since == "new weights":
        newer = Flat()
        newer.head.bias.data.zero_()
        monkeypatch.setattr("tests.rosplat_ns.wall.build", lambda *_: deepcopy(newer))
    if since == "an old checkpoint":
        state = torch.load(path := all_checkpoints(first.get_checkpoint_dir())[-1], weights_only=True)
        del state["pipeline"]["_model.start_digest"]
        torch.save(state, path)
    second = configure(capture, tmp_path / "second", 4, f"{options} --load-dir {first.get_checkpoint_dir()}")
    train(second)
    expected = Flat().state_dict() if since == "nothing changed" else saved(first, BACKBONE)
    torch.testing.assert_close(saved(second, BACKBONE), expected, rtol=0, atol=0)


@pytest.mark.parametrize(("megapixels", "count"), [(16, 14), (0.016, 5)])
def test_an_automatic_number_of_views_fits_the_limit_and_is_kept(capture, tmp_path, monkeypatch, megapixels, count):
    inputs = f"--pipeline.model.inputs.views None --pipeline.model.inputs.max-megapixels {megapixels}"
    config = configure(capture, tmp_path, 0, f"{FLAT} {inputs}")
    config.pipeline.model.normalization.mode, config.pipeline.model.backdrop = "off", False
    assert "psnr_nearest" in train(config).pipeline.score_held_out(0)[0]
    assert len(saved(config)["gauss_params.means"]) == count * 64 * 48
    monkeypatch.setattr("rosplat_ns.data.scene.depth_ranges", lambda *_: pytest.fail("It was worked out again."))
    assert reopen(config).rosplat.views.value == count


def test_masked_and_transparent_pixels_give_no_gaussians_and_reach_nothing(capture, tmp_path):
    states = []
    for hidden in ("red", "blue"):
        data = shutil.copytree(capture, tmp_path / hidden)
        transforms, mask = json.loads((data / "transforms.json").read_text()), Image.new("L", (64, 48), 255)
        mask.paste(0, (0, 0, 16, 48))
        mask.save(data / "mask.png")
        for frame in transforms["frames"]:
            image, frame["mask_path"] = Image.open(data / frame["file_path"]).convert("RGBA"), "mask.png"
            image.paste(hidden, (0, 0, 16, 48))
            image.paste((255 * (hidden == "red"), 0, 0, 0), (48, 0, 64, 48))
            image.save(data / frame["file_path"])
        (data / "transforms.json").write_text(json.dumps(transforms))
        config = configure(data, tmp_path / "out", 2, FLAT)
        config.pipeline.model.normalization.mode, config.pipeline.model.backdrop = "off", False
        train(config)
        states.append(saved(config))
    assert len(states[0]["gauss_params.means"]) == 4 * 32 * 48
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_depthsplat_checkpoint_predicts_trains_and_exports(capture, tmp_path, monkeypatch):
    from nerfstudio.scripts import exporter

    weights, state = tmp_path / file_name("small-re10kdl3dv-448x768-randview4-10"), seeded_state("small_u8")
    torch.save({"state_dict": state}, weights)
    config = configure(capture, tmp_path, 1)
    config.pipeline.model.backbone, config.pipeline.keep_better = BackboneConfig("depthsplat", weights), False
    config.pipeline.model.inputs.views = 2
    for entry in config.optimizers.values():
        entry["scheduler"] = None
    config.save_config()
    train(config)
    weights.unlink()

    trained = saved(config, BACKBONE)
    for key, rate in [("gaussian_head.2.weight", 2e-4), ("depth_predictor.pretrained.patch_embed.proj.weight", 2e-6)]:
        assert (trained[f"encoder.{key}"] - state[f"encoder.{key}"]).abs().max() == pytest.approx(rate, rel=0.05)
    assert not trained["surface_opacity.weight"].equal(trained["encoder.gaussian_head.2.weight"][:1])

    pipeline = reopen(config)
    monkeypatch.setattr(exporter, "eval_setup", lambda *_, **__: (config, pipeline, None, 0))
    exporter.ExportGaussianSplat(config.get_base_dir() / "config.yml", tmp_path).main()
    exported, view = read_ply(tmp_path / "splat.ply"), pipeline.scene.views[0]
    assert exported.sh_degree == 2
    assert psnr(render(exported, view).color, render(pipeline.model.scene(), view).color) > 50


def test_a_cpu_only_predicts_unless_asked_and_says_so_once(capture, tmp_path, capsys):
    config = configure(capture, tmp_path, None)
    config.resolve()
    assert config.max_num_iterations == 0 and capsys.readouterr().out.count("--max-num-iterations") == 1
    assert configure(capture, tmp_path, 7).max_num_iterations == 7 and "Predicting" not in capsys.readouterr().out


@pytest.mark.parametrize(
    "option",
    [
        "model.rasterize-mode antialiased",
        "model.camera-optimizer.mode SO3xR3",
        "model.use-bilateral-grid True",
        "model.densify-grad-thresh 0.1",
        "model.inputs.views 1",
        "model.loss.surface-weight -1",
        "datamanager.sampling.views 5 3",
        "datamanager.sampling.batch-size 0",
        "datamanager.train-cameras-sampling-strategy fps",
    ],
)
def test_unusable_options_are_refused_by_name(capture, tmp_path, option):
    with pytest.raises(SystemExit, match=option.split()[0].split(".", 1)[1]):
        configure(capture, tmp_path, 1, f"--pipeline.{option}")


def test_too_many_pixels_are_refused(untrained):
    pipeline = reopen(untrained)
    pipeline.config.model.inputs.max_megapixels = 0.01
    with pytest.raises(UserError, match="4 input views of 64x48.*max-megapixels"):
        pipeline.scene.covering(4)


@pytest.mark.parametrize("name", ["swep", "no_such_package.module:build"])
def test_an_unknown_backbone_lists_the_known_ones(name):
    with pytest.raises(UserError, match="sweep, depthsplat or package.module:function"):
        BackboneConfig(name).build()
