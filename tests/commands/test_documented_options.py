"""Command lines that the docs give, through the commands' own entry points in this process."""

import signal
import time

import pytest
import torch
from nerfstudio.utils.eval_utils import eval_setup
from PIL import Image

from splat_core.ply import read_ply
from tests.commands.shell import call, start, train_command
from tests.splat_core.capture.editing import only_colmap, transforms, write_blender, write_colmap


@pytest.fixture
def trained(capture_copy, tmp_path):
    def trained(*words):
        options = ["--timestamp", "a", "--vis", "tensorboard", "--max-num-iterations", 2]
        options += ["--pipeline.model.start", "points"]
        options += ["--pipeline.model.lr-fraction", 1, "--pipeline.model.lpips-metric", False]
        call("ns-train", "splatsure", "--data", capture_copy, *options, *words, cwd=tmp_path)
        return tmp_path / "outputs/capture/splatsure/a/config.yml"

    return trained


def capture_of(config):
    return eval_setup(config)[1].datamanager.capture


def test_parser_options_come_last_and_ns_render_picks_its_own_inputs(trained, tmp_path):
    config = trained("nerfstudio-data", "--downscale-factor", 4, "--eval-interval", 16)
    options = ["--downscale-factor", 2, "--rendered-output-names", "rgb"]
    call("ns-render", "dataset", "--load-config", config, *options, cwd=tmp_path)
    sizes = {path.stem: Image.open(path).size for path in (tmp_path / "renders/test/rgb").iterdir()}
    assert sizes == {"frame_0000": (192, 128), "frame_0016": (192, 128)}


def test_a_capture_with_no_test_list_is_evaluated_and_exported(trained, capture_copy, tmp_path):
    with transforms(capture_copy) as content:
        paths = [frame["file_path"] for frame in content["frames"]]
        content.update(train_filenames=paths[2:], val_filenames=paths[:2])
    config = trained()
    assert eval_setup(config)[1].get_average_eval_image_metrics()["psnr"] > 10
    call("ns-export", "gaussian-splat", "--load-config", config, "--output-dir", tmp_path)
    assert len(read_ply(tmp_path / "splat.ply")) > 1000


def test_the_exif_option_settles_a_half_turn(trained, capture_copy):
    exif, expected = Image.Exif(), Image.open(capture_copy / "images/frame_0001.png").tobytes()
    exif[274] = 3
    for path in capture_copy.glob("images/*"):
        Image.open(path).rotate(180).save(path, exif=exif)
    with pytest.raises(SystemExit, match="Set --pipeline.datamanager.exif"):
        trained()
    frame = capture_of(trained("--pipeline.datamanager.exif", "upright")).train[0]
    assert frame.read().rgb.numpy().tobytes() == expected


@pytest.mark.parametrize("model", ["sparse/0", "colmap/sparse/0"])
def test_a_smaller_colmap_model_can_be_chosen(trained, capture_copy, model):
    write_colmap(capture_copy, model, keep=slice(5))
    only_colmap(capture_copy, model="sparse/1")
    config = trained("colmap", "--colmap-path", model)
    assert len(capture_of(config).train) == 4


def test_blenders_own_coordinates_can_be_kept(trained, capture_copy):
    with transforms(capture_copy) as content:
        pose = torch.tensor(content["frames"][1]["transform_matrix"])[:3]
    write_blender(capture_copy)
    frame = capture_of(trained("--pipeline.model.num-random", 500, "blender-data", "--alpha-color", "None")).train[0]
    torch.testing.assert_close(frame.camera_to_world, pose)
    assert frame.backdrop is None


def test_the_viewer_can_outlast_training_and_sigterm_then_ends_it(tiny_capture, tmp_path):
    words = train_command("splatsure", tiny_capture, 2, "--viewer.quit-on-train-completion", False)
    with start(*words, cwd=tmp_path) as process:
        assert any("ctrl+c to quit" in line for line in process.stdout)
        time.sleep(1)
        assert process.poll() is None
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 143
    assert len(list(tmp_path.rglob("*.ckpt"))) == 1
