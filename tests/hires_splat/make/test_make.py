import re
import shutil
import time
from dataclasses import replace

import av
import numpy as np
import pytest
from nerfstudio.utils.eval_utils import eval_setup
from PIL import Image, ImageOps

from hires_splat.make.options import MakeOptions
from hires_splat.make.run import make
from splat_core.errors import UserError, with_short_option_names
from splat_core.ply import read_ply
from splat_core.stored.checkpoints import all_checkpoints, read_checkpoint
from splat_core.stored.run import Run
from splat_core.stored.scene import open_scene
from tests.commands.shell import start
from tests.hires_splat.footage import COMPRESSED, contents, psnr, walk, write_clip

RESULTS = ("scene.ply", "scene.spz", "scene.html", "fly-through.mp4", "before-after.jpg")
FRAMES, STEPS = 6, 60


@pytest.fixture(scope="module", autouse=True)
def short_films():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hires_splat.make.flight.SECONDS", (0.2, 0.2))
        patch.setattr("hires_splat.make.showing._SIDES", (128, 256))
        yield


@pytest.fixture(scope="module")
def made(tmp_path_factory, short_films):
    """From a clip with wide pixels. The real command is killed once it has posed that, and this process goes on."""
    folder = tmp_path_factory.mktemp("made")
    clip = write_clip(folder / "<b>& clip.mp4", walk()[:FRAMES], "-vf", "scale=72:72,setsar=4/3", *COMPRESSED)
    options = MakeOptions(clip, folder / "my scene", steps=STEPS, upsampler="builtin")
    process = start("hires-splat", "make", clip, "--output", options.output, "--steps", STEPS, "--upsampler", "builtin")
    while process.poll() is None and not (options.output / "runs/splatsure/config.yml").exists():
        time.sleep(0.05)
    process.kill()
    said = process.communicate()[0]
    assert "[2/4] Train splatsure: " in said and f"Posed {FRAMES} of {FRAMES}" in said and "Warning" not in said
    make(options)
    return options


def test_the_run_has_every_frame_and_opens_with_nerfstudio(made):
    _, pipeline, _, step = eval_setup(made.output / "runs/splatsure/config.yml")
    assert (len(pipeline.datamanager.capture.train), pipeline.datamanager.output_scale) == (FRAMES, 4)
    assert step == STEPS - 1


def test_a_copied_folder_s_run_takes_the_capture_beside_it(made, tmp_path):
    make(replace(made, output=shutil.copytree(made.output, tmp_path / "copy"), upsampler="auto"))
    assert f"data: {tmp_path / 'copy/capture'}\n" in (tmp_path / "copy/runs/splatsure/config.yml").read_text()


def test_the_pictures_show_the_room_in_its_true_shape(made):
    def likeness(picture):
        return max(psnr(picture.resize((32, 24)), Image.fromarray(each).resize((32, 24))) for each in walk()[:FRAMES])

    sheet = Image.open(made.output / "before-after.jpg")
    assert sheet.size == (2 * 256 + 4, 30 + 2 * 192 + 4)
    assert likeness(sheet.crop((0, 30, 256, 222))) > 27 and likeness(sheet.crop((260, 30, 516, 222))) > 22
    with av.open(made.output / "fly-through.mp4") as film:
        frames = [frame.to_image() for frame in film.decode()]
    assert len(frames) == 6 and frames[0].size == (256, 192) and likeness(frames[3]) > 15
    fx, fy, _, _, width, height = open_scene(made.output / "scene.ply").opening.lens
    assert fx == pytest.approx(fy, rel=0.01) and width / height == pytest.approx(4 / 3, rel=0.01)
    assert "&lt;b&gt;&amp; clip" in (made.output / "scene.html").read_text()


def test_run_again_it_replaces_only_what_is_missing_or_outdated(made, tmp_path, capsys):
    def stamps(folder=made.output):
        return {name: (folder / name).stat().st_mtime_ns for name in RESULTS}

    (made.output / "scene.html").write_text("The user's own.")
    before = stamps()
    (made.output / "scene.spz").unlink()
    make(made)
    assert [name for name, stamp in stamps().items() if stamp != before[name]] == ["scene.spz"]
    assert "scene.html has been changed" in capsys.readouterr().out

    before = stamps()
    make(replace(made, steps=STEPS + 1, output=shutil.copytree(made.output, further := tmp_path / "further")))
    assert [name for name, stamp in stamps(further).items() if stamp == before[name]] == ["scene.html"]
    assert (further / "scene.html").read_text() == "The user's own."
    with pytest.raises(UserError, match="was begun with --upsampler builtin"):
        make(replace(made, upsampler="stablesr"))


def test_fast_leaves_a_trained_scene_alone_even_without_its_run(made, tmp_path):
    fast = replace(
        made, output=shutil.copytree(made.output, tmp_path / "copy"), fast=True, steps=None, upsampler="auto"
    )
    shutil.rmtree(fast.output / "runs")
    before = contents(fast.output)
    with pytest.raises(UserError, match="holds a trained scene, .* scene.spz, scene.ply"):
        make(fast)
    assert contents(fast.output) == before

    for name in RESULTS:
        (fast.output / name).unlink()
    make(fast)
    make(fast)
    assert read_checkpoint(all_checkpoints(fast.output / "runs/rosplat/nerfstudio_models")[-1])["steps_done"] == 0


def test_a_posed_capture_is_used_where_it_lies_and_never_mistaken_for_another(capture_copy, tmp_path):
    before = contents(capture_copy)
    make(MakeOptions(capture_copy, tmp_path / "out", fast=True))
    assert contents(capture_copy) == before
    assert {path.name for path in (tmp_path / "out").glob("[!.]*")} == {*RESULTS, "runs"}
    # In the capture's metres, the table is 0.75 high.
    assert np.quantile(read_ply(tmp_path / "out/scene.ply").means[:, 2], 0.5) == pytest.approx(0.7, abs=0.3)
    for photo in (capture_copy / "images").iterdir():
        ImageOps.invert(Image.open(photo)).save(photo)
    with pytest.raises(UserError, match="its photos show something else"):
        make(MakeOptions(capture_copy, tmp_path / "out", fast=True))
    old = (tmp_path / "out/scene.spz").read_bytes()
    shutil.rmtree(tmp_path / "out/runs")
    make(MakeOptions(capture_copy, tmp_path / "out", fast=True))
    assert (tmp_path / "out/scene.spz").read_bytes() != old

    with pytest.raises(UserError, match="--upsampler /.*/bultin is no file"), with_short_option_names():
        make(MakeOptions(capture_copy, tmp_path / "out", upsampler="bultin"))
    with pytest.raises(UserError, match="lies within the input"):
        make(MakeOptions(capture_copy / "transforms.json", capture_copy / "out", fast=True))


def test_a_video_s_scene_is_judged_on_frames_that_it_never_saw(made, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("hires_splat.make.run._FEWEST_TO_SPARE", FRAMES)
    monkeypatch.setattr("hires_splat.make.run._HELD_OUT_FRAMES", 1)
    shutil.copytree(made.output, tmp_path / "again", ignore=shutil.ignore_patterns("runs", *RESULTS))
    make(replace(made, output=tmp_path / "again", steps=20, scale=2, max_gaussians=2000))
    printed, run = capsys.readouterr(), Run.at(tmp_path / "again/runs/splatsure")
    split = run.record.split
    assert (len(split["train"]), len(set(split["val"]) - set(split["train"]))) == (FRAMES - 1, 1)
    assert run.record.scale == 2 and len(open_scene(run.folder).gaussians) <= 2000
    assert re.search(r"held width.*that it never saw, it scores \d\d\.\d dB", printed.out, re.DOTALL)
    assert not re.search(r"--pipeline|\x1b|\r", printed.out + printed.err)
