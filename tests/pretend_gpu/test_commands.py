"""The commands on a GPU, held to the same on a CPU."""

import gc
import json
import pkgutil
import weakref

import pytest

from hires_splat.export.options import ExportOptions
from hires_splat.export.run import export
from hires_splat.make.options import MakeOptions
from hires_splat.make.run import make
from hires_splat.score.options import ScoreOptions
from hires_splat.score.run import score
from rosplat_ns.predict_command import Predict
from splat_core.ply import read_ply
from splat_core.stored.run import Run
from tests.pretend_gpu.runs import QUICK, on_gpu
from tests.splatsure_ns.runs import configure, prepare, scores, train

NAMED = "Running on the Pretend GPU (8.0 GB free), with the triton kernels."


def test_a_run_trains_resumes_scores_and_exports_as_on_a_cpu(gpu, small_capture, tmp_path, capsys):
    options = QUICK | {"model__refine_every": 10}
    train(on_gpu(small_capture, tmp_path / "gpu", 6, **options))
    assert capsys.readouterr().out.startswith(NAMED)
    config = on_gpu(small_capture, tmp_path / "gpu", 24, **options)
    pipeline = train(config)
    assert pipeline.model.means.is_cuda and gpu.replays > 5 and "Resuming after 6" in capsys.readouterr().out

    run = config.get_base_dir()
    score(ScoreOptions(run, small_capture, lpips=False, json=tmp_path / "scores.json"))
    assert capsys.readouterr().err.startswith(NAMED)
    export(ExportOptions(run, tmp_path / "scene.ply"))
    assert NAMED in capsys.readouterr().out and len(read_ply(tmp_path / "scene.ply")) > 0.5 * pipeline.model.num_points

    train(configure(small_capture, tmp_path / "cpu", 6, **options))
    on_cpu = scores(configure(small_capture, tmp_path / "cpu", 24, **options))["aligned_psnr"]
    assert json.loads((tmp_path / "scores.json").read_text())["results"]["aligned_psnr"] == pytest.approx(
        on_cpu, abs=0.3
    )


@pytest.mark.parametrize("options", [{"steps": 6}, {"fast": True}], ids=str)
def test_make_finishes_with_nothing_to_download(gpu, small_capture, tmp_path, capsys, options):
    make(asked := MakeOptions(small_capture, tmp_path / "out", **options))
    said = capsys.readouterr().out
    assert said.startswith(NAMED) and "Running on the CPU" not in said and "stablesr" not in said.lower()
    assert len(read_ply(tmp_path / "out/scene.ply")) > 1000 and gpu.memory.peak > 1e6
    assert Run.at(tmp_path / "out/runs" / asked.method).option("machine.device_type") == "cuda"


def test_rosplat_predict_uses_the_gpu(gpu, small_capture, tmp_path, capsys):
    Predict(small_capture, tmp_path / "scene.ply").run()
    assert capsys.readouterr().out.startswith(NAMED) and gpu.memory.peak > 1e6


def test_no_graph_holds_memory_while_other_large_work_is_done(gpu, small_capture, tmp_path, monkeypatch):
    def watch(name):
        original = pkgutil.resolve_name(name)
        monkeypatch.setattr(name, lambda *arguments: seen.append((name, len(gpu.graphs))) or original(*arguments))

    seen = []
    watched = {
        "splatsure_ns.training.densification.Densifier.refine",
        "splatsure_ns.training.upsampling.Upsampling.upscale",
        "splat_core.host.pipeline.SplatPipeline.score_held_out",
    }
    for name in watched:
        watch(name)
    options = {"model__refine_every": 10, "model__lr_fraction": 0.4, "model__surface_prior": False}
    config = on_gpu(small_capture, tmp_path, 34, model__stop_split_at=30_000, **QUICK | options)
    config.steps_per_eval_image = 32
    train(config)
    assert gpu.replays > 10 and set(seen) == {(name, 0) for name in watched}


def test_targets_stay_off_the_device_and_the_starting_scene_does_not_stay_on_it(gpu, small_capture, tmp_path):
    trainer = prepare(on_gpu(small_capture, tmp_path, 5, **QUICK, model__refine_every=2, model__warmup_length=0))
    first = weakref.ref(trainer.pipeline.model.gauss_params["features_rest"])
    trainer.train()
    data = trainer.pipeline.datamanager
    gc.collect()
    assert first() is None
    assert data.images.bytes_on_device == sum(3 * width * height for width, height in data.photo_sizes)
    held, target = gpu.memory.held, trainer.pipeline.course.supervision.target(0)
    assert target.weights.is_cuda and gpu.memory.held - held == target.nbytes
