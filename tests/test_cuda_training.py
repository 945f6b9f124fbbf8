"""Whole runs on CUDA, held to the same runs on a CPU."""

import traceback
import warnings
from dataclasses import replace
from pathlib import Path

import gsplat
import pytest
import torch

pytest.importorskip("nerfstudio")

from tests.conftest import gsplat_fault, needs_cuda, needs_triton  # noqa: E402
from tests.rosplat_ns import runs as rosplat_runs  # noqa: E402
from tests.splatsure_ns import runs as splatsure_runs  # noqa: E402
from tests.splatsure_ns.training.allocations import SHAPES, peak_bytes  # noqa: E402

pytestmark = needs_cuda


def splatsure_on(device_type, data, output, steps, **options):
    config = splatsure_runs.configure(data, output / device_type, steps, upsampler__name="builtin", **options)
    config.machine.device_type = device_type
    return config


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model__recipe": "paper"},
        {"model__recipe": "mip-splatting"},
        {"model__use_bilateral_grid": True, "model__camera_optimizer__mode": "SO3xR3"},
        {"datamanager__cache_gigabytes": 0.0},
        {"cuda_graph": False},
    ],
    ids=str,
)
def test_splatsure_learns_as_well_as_on_a_cpu_and_opens_there(tiny_capture, tmp_path, options):
    cpu, cuda = (splatsure_on(name, tiny_capture, tmp_path, 200, **options) for name in ("cpu", "cuda"))
    pipeline = splatsure_runs.train(cuda)
    assert pipeline.model.means.is_cuda
    psnr = pipeline.get_average_eval_image_metrics()["psnr"]
    assert psnr == pytest.approx(splatsure_runs.scores(cpu)["psnr"], abs=1.0)
    assert rosplat_runs.reopen(cuda).get_average_eval_image_metrics()["psnr"] == pytest.approx(psnr, abs=0.02)


def test_rosplat_learns_as_well_as_on_a_cpu_and_opens_there(tiny_capture, tmp_path):
    psnrs = []
    for device_type in ("cpu", "cuda"):
        config = rosplat_runs.configure(tiny_capture, tmp_path / device_type, 5)
        config.machine.device_type = device_type
        pipeline = rosplat_runs.train(config).pipeline.eval()
        assert pipeline.model.means.device.type == device_type
        psnrs += [each.get_average_eval_image_metrics()["psnr"] for each in (pipeline, rosplat_runs.reopen(config))]
    assert max(psnrs) - min(psnrs) < 0.5


def waits_in(trainer, step):
    """The call stack of each wait for the GPU."""
    waits = []
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        warnings.showwarning = lambda *_: waits.append(traceback.extract_stack())
        try:
            trainer.train_iteration(step)
            trainer.pipeline.course.after_step(step)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return waits


@needs_triton
def test_the_default_recipe_is_replayed_and_then_seldom_waits(tiny_capture, tmp_path, capsys):
    trainer = splatsure_runs.prepare(splatsure_on("cuda", tiny_capture, tmp_path, 300))
    trainer.train()
    assert "CUDA graph" not in capsys.readouterr().out and trainer.pipeline.course.replayer._recordings
    # One step in ten looks at the capacity, and may have the next four rehearsed and recorded.
    assert sum(not waits_in(trainer, step) for step in range(290, 300)) >= 5


@needs_triton
def test_a_recording_that_cuda_breaks_off_leaves_a_run_that_goes_on(tiny_capture, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("splatsure_ns.training.step.keep_off_camera", lambda scales, *_: scales.sum().item())
    pipeline = splatsure_runs.train(splatsure_on("cuda", tiny_capture, tmp_path, 100))
    assert capsys.readouterr().out.count("recording failed") == 1
    assert pipeline.get_average_eval_image_metrics()["psnr"] > 15


@pytest.mark.parametrize("step", [60, 160], ids=["LR", "HR"])
def test_only_gsplat_waits_for_the_gpu_in_a_splatsure_step(tiny_capture, tmp_path, monkeypatch, step):
    if fault := gsplat_fault(monkeypatch):
        pytest.skip(fault)
    trainer = splatsure_runs.prepare(splatsure_on("cuda", tiny_capture, tmp_path, 200, model__lr_fraction=0.5))
    trainer.train()
    assert trainer.pipeline.course.stages.at(step).high_resolution == (step == 160)
    trainer.pipeline.course.supervision = trainer.pipeline.course.supervision if step >= 100 else None
    waits = waits_in(trainer, step)
    assert waits, "gsplat reads the number of tile overlaps back"
    library = Path(gsplat.__file__).parent
    ours = [stack for stack in waits if not any(Path(frame.filename).is_relative_to(library) for frame in stack)]
    assert not ours, "".join(ours[0].format())


@needs_triton
@pytest.mark.parametrize("shape", SHAPES)
def test_the_count_of_memory_is_over_the_real_peak_but_not_far(tmp_path, monkeypatch, shape):
    """Larger than on the pretend device, so that the libraries' workspaces count for little."""
    count = replace(SHAPES[shape], gaussians=49 * SHAPES[shape].gaussians, photo_pixels=49 * SHAPES[shape].photo_pixels)
    ratio = peak_bytes(tmp_path, monkeypatch, count, torch.cuda.reset_peak_memory_stats) / count.peak_bytes
    assert 0.7 < ratio <= 1
