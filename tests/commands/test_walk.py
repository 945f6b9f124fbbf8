"""The user's path after training, through the real commands and from another directory."""

import json

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from splat_core.drawing.shown import ShownScene
from splat_core.host.capture import default_parser, load_capture
from splat_core.photometric.metrics import psnr
from splat_core.ply import read_ply
from splat_core.render import RenderOptions
from splat_core.scoring.scores import score_view
from tests.commands.shell import call, run, start, train_command
from tests.splatsure_ns.upsamplers.stablesr.tiny_checkpoint import write_tiny_stablesr


def process_for(method, finished_run):
    """How to give a command: one method has it in a process of its own, and the other saves the imports."""
    return run if finished_run[0] == method else call


@pytest.fixture(scope="session")
def results(finished_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("eval") / "results.json"
    process_for("splatsure", finished_run)("ns-eval", "--load-config", finished_run[1], "--output-path", path)
    return json.loads(path.read_text(), parse_constant=pytest.fail)["results"]


def test_eval_beats_a_flat_colour(finished_run, results, tiny_capture):
    truths = [frame.read().rgb / 255 for frame in load_capture(default_parser(tiny_capture)).held_out]
    flat = np.mean([psnr(truth.mean((0, 1)), truth) for truth in truths])
    assert (results["width"], results["height"]) == (96, 64)
    assert results["psnr"] > flat + 2
    assert ("psnr_nearest" in results) == (finished_run[0] == "rosplat")


def test_the_export_scores_the_same_in_a_plain_renderer(finished_run, results, tiny_capture, tmp_path):
    give = process_for("rosplat", finished_run)
    give("ns-export", "gaussian-splat", "--load-config", finished_run[1], "--output-dir", tmp_path)
    scene, capture = read_ply(tmp_path / "splat.ply"), load_capture(default_parser(tiny_capture))
    background = torch.tensor([0.149, 0.165, 0.216]) * (finished_run[0] == "splatsure")
    shown = ShownScene(scene, RenderOptions(), background)
    scores = [score_view(shown, frame.view(), frame.read(), with_lpips=False).scores for frame in capture.held_out]
    # A splatsure run gives each camera its neighbours' exposure, where a file can hold only one.
    name = "aligned_psnr" if finished_run[0] == "splatsure" else "psnr"
    assert np.mean([each[name] for each in scores]) == pytest.approx(results[name], abs=0.05)
    if finished_run[0] == "splatsure":  # Alignment would hide a colour cast. That one exposure is the photos' mean.
        errors = torch.stack([shown.draw(frame.view()).rgb - frame.read().rgb / 255 for frame in capture.train])
        assert errors.mean((0, 1, 2)).abs().max() < 0.005


def test_score_agrees_with_eval(finished_run, results, tiny_capture, tmp_path):
    give = process_for("splatsure", finished_run)
    output = give("hires-splat", "score", finished_run[1], tiny_capture, "--no-lpips", "--json", tmp_path / "a.json")
    scores = json.loads((tmp_path / "a.json").read_text())["results"]
    assert set(scores) == {"psnr", "ssim", "aligned_psnr", "aligned_ssim"}
    assert scores == pytest.approx({name: results[name] for name in scores}, abs=1e-3)
    assert output.splitlines()[-1].split()[:2] == ["Mean", f"{scores['aligned_psnr']:.2f}"]
    assert results["aligned_psnr"] > results["psnr"] and "aligned_psnr_std" in results


def test_dataset_renders_come_at_the_output_size(finished_run, results, tmp_path):
    give = process_for("rosplat", finished_run)
    give("ns-render", "dataset", "--load-config", finished_run[1], "--output-path", tmp_path, "--image-format", "png")
    modes = {"rgb", "gt-rgb", "depth"} | ({"fidelity", "sr_weight"} if finished_run[0] == "splatsure" else set())
    assert modes <= {folder.name for folder in (tmp_path / "test").iterdir()}
    images, truths = (
        torch.from_numpy(np.stack([Image.open(path) for path in sorted((tmp_path / "test" / mode).iterdir())])) / 255
        for mode in ("rgb", "gt-rgb")
    )
    assert images.shape == (3, 64, 96, 3)
    assert np.mean(list(map(psnr, images, truths))) == pytest.approx(results["psnr"], abs=0.05)


def test_interpolate_makes_a_video_at_the_output_size(finished_run, tmp_path):
    call("ns-render", "interpolate", "--load-config", finished_run[1], "--output-path", tmp_path / "a.mp4")
    _, frame = cv2.VideoCapture(str(tmp_path / "a.mp4")).read()
    assert frame.shape == (64, 96, 3) and frame.std() > 20


def test_a_camera_path_renders_at_4k(finished_run, tiny_capture, tmp_path):
    pose = torch.cat([load_capture(default_parser(tiny_capture)).train[0].camera_to_world, torch.eye(4)[3:]])
    path = {"render_width": 3840, "render_height": 2160, "seconds": 1}
    path["camera_path"] = [{"camera_to_world": pose.flatten().tolist(), "fov": 30}]
    (tmp_path / "path.json").write_text(json.dumps(path))
    options = ["--camera-path-filename", "path.json", "--output-path", "frames", "--output-format", "images"]
    call("ns-render", "camera-path", "--load-config", finished_run[1], *options, cwd=tmp_path)
    frame = np.array(Image.open(tmp_path / "frames" / "00000.jpg"))
    assert frame.shape == (2160, 3840, 3) and frame.std() > 20


def test_stablesr_runs_between_the_stages(capture_copy, tmp_path):
    path = capture_copy / "transforms.json"
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content | {"frames": content["frames"][:3]}))
    write_tiny_stablesr(tmp_path)
    settings = {"name": "stablesr-turbo", "stablesr-dir": tmp_path, "latent-tile": 8, "cache-dir": tmp_path / "cache"}
    options = [word for name, value in settings.items() for word in (f"--pipeline.upsampler.{name}", value)]
    options += ["--timestamp", "a", "--vis", "tensorboard"]
    output = call(*train_command("splatsure", capture_copy, 20, *options), cwd=tmp_path)
    assert "Upsampler: stablesr-turbo" in output
    assert len([path for path in (tmp_path / "cache").rglob("*") if path.is_file() and path.stat().st_size]) >= 2

    # Three photos leave one held out, which the host's commands stumble over unaided. Viewing needs no network.
    for checkpoint in tmp_path.glob("*.ckpt"):
        checkpoint.unlink()
    config = tmp_path / "outputs/capture/splatsure/a/config.yml"
    call("ns-render", "dataset", "--load-config", config, cwd=tmp_path)
    assert (tmp_path / "renders/test/rgb/frame_0000.jpg").exists()
    call("ns-render", "interpolate", "--load-config", config, "--output-path", "a.mp4", cwd=tmp_path)
    assert (tmp_path / "a.mp4").stat().st_size


@pytest.mark.parametrize("command", [["ns-viewer"], ["ns-train", "rosplat"]])
def test_a_ply_file_given_as_a_config_gets_one_line(tiny_capture, command):
    process = start(*command, "--load-config", tiny_capture / "sparse_pc.ply")
    output, _ = process.communicate()
    assert process.returncode == 1 and "Traceback" not in output
    assert "sparse_pc.ply is not a run's config. Give the config.yml" in output
