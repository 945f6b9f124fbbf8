"""A fast path is proved before it is trusted."""

import pkgutil

import pytest
import torch

from hires_splat.doctor.options import DoctorOptions
from hires_splat.doctor.run import doctor
from splat_core.device.choice import announced_device, usable_device
from splat_core.device.trial import Trial
from splat_core.errors import UserError
from splat_core.kernels.backends import VARIABLE, backend_of, trying
from splat_core.render import splatting
from tests.pretend_gpu import machine
from tests.pretend_gpu.runs import QUICK, on_gpu
from tests.splatsure_ns.runs import train


def spoil(monkeypatch, name, change):
    """Plants a fault in one kernel. `change` gets its result and its arguments."""
    kernel = pkgutil.resolve_name(name)

    def spoiled(*arguments):
        change(result := kernel(*arguments), arguments)
        return result

    monkeypatch.setattr(name, spoiled)


PASSES = "splat_core.render.gpu.backend"
WRONG_KERNELS = {
    f"{PASSES}.project": lambda result, _: result[0][:, 0].add_(0.5),
    f"{PASSES}.composite": lambda result, _: result[0][:, -4:].zero_(),
    f"{PASSES}.composite_backward": lambda result, _: result[-22:].zero_(),
    f"{PASSES}.project_backward": lambda _, arguments: arguments[4].quats.neg_(),
    f"{PASSES}.learn": lambda _, arguments: arguments[1].rest[0, 0].fill_(torch.nan),
    "splat_core.photometric.gpu.loss_and_gradient": lambda result, _: result[1].mul_(1.1),
}


@pytest.mark.parametrize("name", WRONG_KERNELS)
def test_a_wrong_kernel_is_caught_and_one_line_says_so(gpu, monkeypatch, capsys, name):
    spoil(monkeypatch, name, WRONG_KERNELS[name])
    assert announced_device().type == "cpu"
    why, where = capsys.readouterr().out.splitlines()
    assert why.startswith("Rendering falls to the CPU: with the triton kernels, a trial step's ") and "nvcc" in why
    assert where.startswith("Running on the CPU")


def test_a_run_with_a_wrong_kernel_finishes_on_the_cpu(gpu, small_capture, tmp_path, monkeypatch):
    spoil(monkeypatch, f"{PASSES}.learn", WRONG_KERNELS[f"{PASSES}.learn"])
    pipeline = train(on_gpu(small_capture, tmp_path, 4, model__start="points"))
    assert pipeline.model.means.is_cpu and pipeline.config.upsampler.name == "builtin"


def test_gsplat_is_next_and_is_proved_too(gpu, monkeypatch, capsys):
    def by_gsplat(*arguments):
        with trying("triton"):
            return splatting.render_gaussians(*arguments)

    gpu.obstacles.clear()
    spoil(monkeypatch, f"{PASSES}.learn", WRONG_KERNELS[f"{PASSES}.learn"])
    monkeypatch.setattr("splat_core.render.with_gsplat.render_gaussians", by_gsplat)
    assert backend_of(announced_device()) == "gsplat" and "falls to gsplat" in capsys.readouterr().out

    monkeypatch.setenv(VARIABLE, "triton")
    with pytest.raises(UserError, match="asks for triton, but .* Unset it"):
        usable_device()


def test_a_wrong_replay_is_caught_and_steps_are_launched_instead(gpu, small_capture, tmp_path, monkeypatch, capsys):
    def stale(recorder, work):
        """It holds on to the values that it was recorded with."""
        outcome = work()
        return lambda: None, outcome

    monkeypatch.setattr(machine._Recorder, "record", stale)
    pipeline = train(on_gpu(small_capture, tmp_path, 4, **QUICK))
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "CUDA graph" in line)
    assert "a trial step's picture was off" in line
    assert pipeline.model.means.is_cuda and pipeline.course.replayer is None


def test_the_answer_is_remembered_for_these_versions_until_the_doctor_checks_again(gpu, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        spoil(patch, f"{PASSES}.project", WRONG_KERNELS[f"{PASSES}.project"])
        assert usable_device().type == "cpu"
    gpu.restart()
    assert usable_device().type == "cpu"

    with monkeypatch.context() as patch:
        patch.setattr(torch, "__version__", "9.0")
        gpu.restart()
        assert usable_device().type == "cuda"

    gpu.restart()
    capsys.readouterr()
    doctor(DoctorOptions())
    report = capsys.readouterr().out
    for fact in (
        f"torch {torch.__version__}",
        "driver 580.1",
        "kernels: passed",
        "graph: passed",
        "on the Pretend GPU",
    ):
        assert fact in report
    gpu.restart()
    monkeypatch.setattr(Trial, "__init__", None)
    assert usable_device().type == "cuda"


def test_a_full_card_is_not_held_against_it(gpu):
    gpu.memory.fails_in = 1
    assert usable_device().type == "cpu"
    gpu.restart()
    assert usable_device().type == "cuda"
