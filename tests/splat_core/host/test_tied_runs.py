"""A run keeps its frame and split, wherever it and its capture go. Opened as the host's commands open it."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from nerfstudio.scripts import train as ns_train
from nerfstudio.scripts.viewer import run_viewer
from nerfstudio.utils.eval_utils import eval_setup
from PIL import Image, ImageOps

from splat_core.stored.checkpoints import all_checkpoints
from tests.rosplat_ns import runs as rosplat_runs
from tests.splat_core.capture.editing import change_poses, edit, move, transforms
from tests.splatsure_ns.runs import configure, prepare, train


def scores(config_path):
    pipeline = eval_setup(config_path)[1]
    return {
        frame.name: pipeline.score_held_out(index)[0]["psnr"]
        for index, frame in enumerate(pipeline.datamanager.capture.held_out)
    }


def stored(config_path):
    return yaml.load(config_path.read_text(), Loader=yaml.Loader)


def set_line(config_path, key, value):
    """As in a text editor."""
    text, count = re.subn(f"(?m)^{key}: .*$", f"{key}: {value}", config_path.read_text())
    assert count == 1
    config_path.write_text(text)


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)


@pytest.fixture(params=["splatsure", "rosplat"])
def run(request, capture_copy, tmp_path):
    """The config.yml of a run of two steps."""
    if request.param == "splatsure":
        options = {"model__camera_optimizer__mode": "SO3xR3", "model__start": "points"}
        train(config := configure(capture_copy, tmp_path / "out", 2, **options))
    else:
        rosplat_runs.train(config := rosplat_runs.configure(capture_copy, tmp_path / "out", 2, rosplat_runs.FLAT))
    return config.get_base_dir() / "config.yml"


def resumed_from(run, data):
    """A new run with --load-dir."""
    config = stored(run)
    config.saved_in, config.timestamp, config.max_num_iterations = None, "second", 3
    config.load_dir, config.pipeline.datamanager.data = run.with_name("nerfstudio_models"), data
    return config


def test_removed_and_added_photos_change_no_score(run, capture_copy, capsys):
    before = scores(run)
    for path in capture_copy.glob("images*/frame_0001.png"):
        shutil.copy(path, path.with_name("a new one.png"))
    with transforms(capture_copy) as content:
        content["frames"][1:3] = [content["frames"][1] | {"file_path": "images/a new one.png"}]
        del content["frames"][-1], before["images/frame_0016"]
    assert scores(run) == before
    assert re.search("3 of the run's photos are no longer.*\n1 photos are newer", capsys.readouterr().out)


def test_a_deleted_file_and_a_few_changed_cameras_change_no_score(run, capture_copy, capsys):
    before = scores(run)
    for path in capture_copy.glob("images*/frame_0004.png"):
        path.unlink()
    with transforms(capture_copy) as content:
        content["frames"][0]["fl_x"] = 300
        content["frames"][8]["transform_matrix"][0][3] += 0.5
    assert scores(run) == before
    assert re.search("2 photos have other cameras.*\n1 of the run's photos", capsys.readouterr().out)


def test_a_folder_given_as_a_checkpoint_is_sent_to_load_dir(run, capture_copy):
    config = resumed_from(run, capture_copy)
    config.load_dir, config.load_checkpoint = None, run.parent
    with pytest.raises(SystemExit, match="Give it as --load-dir"):
        prepare(config)
    config.load_dir, config.load_checkpoint = run.parent, None
    assert prepare(config).steps_done == 2


def test_training_on_needs_the_training_photos_back(run, capture_copy):
    whole = (capture_copy / "transforms.json").read_text()
    edit(lambda content: content["frames"].pop(3))(capture_copy)
    with pytest.raises(SystemExit, match="lacks 1 of this run's training photos, such as images/frame_0003. Put them"):
        train(resumed_from(run, capture_copy))
    (capture_copy / "transforms.json").write_text(whole)
    config = resumed_from(run, capture_copy)
    config.pipeline.datamanager.dataparser.eval_interval = 3
    assert len(train(config).datamanager.capture.held_out) == 3
    assert scores(config.get_base_dir() / "config.yml").keys() == scores(run).keys()


def other_path(folder):
    """The same names, as every video's frames have."""
    change_poses(folder, lambda pose: pose + np.outer([0, 0, 0.1, 0], np.eye(4)[3]))


def other_photos(folder):
    for path in folder.glob("images*/*"):
        ImageOps.invert(Image.open(path)).save(path)


@pytest.mark.parametrize(
    ("change", "sign"),
    [
        (other_path, "cameras stand elsewhere"),
        (lambda folder: move(folder, 1.5), "cameras stand elsewhere"),
        (other_photos, "photos show something else"),
        (edit(lambda content: content.update(frames=content["frames"][:5])), "only 5 of the run's 17 photos"),
    ],
)
def test_another_capture_is_refused_and_trains_as_a_new_run(run, capture_copy, change, sign):
    change(capture_copy)
    with pytest.raises(SystemExit, match=f"not the capture that this run was trained on.*{sign}"):
        eval_setup(run)[1].get_average_eval_image_metrics()
    with pytest.raises(SystemExit, match=f"{sign}.*without --load-dir"):
        train(resumed_from(run, capture_copy))
    config = resumed_from(run, capture_copy)
    config.load_dir = None
    train(config)
    assert all_checkpoints(config.get_checkpoint_dir())


def test_a_moved_capture_is_found_by_editing_data(run, capture_copy, tmp_path):
    before, moved = scores(run), capture_copy.rename(tmp_path / "moved here")
    with pytest.raises(SystemExit, match="set the top-level data in its config.yml"):
        scores(run)
    set_line(run, "data", moved)
    assert scores(run) == before


@pytest.mark.parametrize("place", ["renamed", "elsewhere/capture/{method}/run"])
def test_a_moved_run_is_found_by_editing_output_dir(run, tmp_path, place):
    before, folder = scores(run), tmp_path / place.format(method=run.parts[-3])
    moved = Path(shutil.move(run.parent, folder)) / "config.yml"
    for command in (scores, lambda path: train(stored(path))):
        with pytest.raises(SystemExit, match="no longer in.*set output_dir .* folder that now holds nerfstudio_models"):
            command(moved)
    set_line(moved, "output_dir", folder if place == "renamed" else tmp_path / "elsewhere")
    assert scores(moved) == before
    set_line(moved, "max_num_iterations", 3)
    trainer = prepare(stored(moved))
    assert trainer.steps_done == 2
    trainer.train()
    assert list(folder.rglob("*.ckpt")) == [folder / "nerfstudio_models/step-000000002.ckpt"]


def test_a_command_given_a_copy_of_a_run_leaves_the_original_alone(run, tmp_path, monkeypatch):
    copy = shutil.copytree(run.parent, tmp_path / "copy") / "config.yml"
    set_line(copy, "max_num_iterations", 3)
    monkeypatch.setattr("sys.argv", ["ns-train", run.parts[-3], f"--load-config={copy}"])
    ns_train.entrypoint()
    assert [next(path.parent.rglob("*.ckpt")).stem[-1] for path in (run, copy)] == ["1", "2"]
    assert stored(run).get_base_dir() == run.parent


def test_stray_files_among_the_checkpoints_do_no_harm(run):
    before = scores(run)
    for name in (".DS_Store", "._step-000000001.ckpt", "step-000000001 copy.ckpt", "Thumbs.db"):
        (run.with_name("nerfstudio_models") / name).touch()
    assert scores(run) == before
    assert prepare(stored(run)).steps_done == 2


@pytest.mark.parametrize(
    ("words", "host"),
    [([], "127.0.0.1"), (["--viewer.websocket-host", "0.0.0.0"], "0.0.0.0"), (["--viewer.websocket_host=::1"], "::1")],
)
def test_ns_viewer_listens_on_loopback_unless_a_host_is_named(run, monkeypatch, words, host):
    started = []
    monkeypatch.setattr(run_viewer, "_start_viewer", lambda config, *_: started.append(config.viewer.websocket_host))
    monkeypatch.setattr("sys.argv", ["ns-viewer", "--load-config", str(run), *words])
    run_viewer.entrypoint()
    assert started == [host]
    assert run_viewer.RunViewer(run).viewer.websocket_host == "0.0.0.0"  # As stock methods have it.


def test_an_unwritable_output_folder_is_refused_at_once(tiny_capture, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="Cannot write to .*file.*another --output-dir"):
        configure(tiny_capture, tmp_path / "file").save_config()
