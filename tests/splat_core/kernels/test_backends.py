"""Which kernels a GPU gets, on machines made up for the purpose."""

import sys
from types import SimpleNamespace

import pytest
import torch

from splat_core.device import choice
from splat_core.errors import UserError
from splat_core.kernels import backends
from splat_core.kernels.backends import VARIABLE, backend_of

GPU = torch.device("cuda")


def forget():
    backends.obstacle.cache_clear()
    choice._choice.cache_clear()
    backends.settle_on(None)


@pytest.fixture
def machine(monkeypatch):
    """It has a working Triton and nvcc, until a test says otherwise."""
    state = SimpleNamespace(triton="3.6.0", capability=(8, 6), fault=None, nvcc=True, imported=[])

    def try_out(_):
        if state.fault:
            raise RuntimeError(state.fault)

    def import_module(name):
        state.imported.append(name)
        return SimpleNamespace(__version__=state.triton, try_out=try_out)

    finder = SimpleNamespace(find_spec=lambda name: name == "triton" and state.triton)
    monkeypatch.setattr(backends, "importlib", SimpleNamespace(import_module=import_module, util=finder))
    monkeypatch.setattr("shutil.which", lambda _: state.nvcc)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda _: state.capability)
    monkeypatch.delenv(VARIABLE, raising=False)
    forget()
    yield state
    forget()


def test_triton_is_the_default_and_needs_no_nvcc(machine):
    machine.nvcc = None
    assert backend_of(GPU) == "triton" and "gsplat.cuda._backend" not in machine.imported


def test_gsplat_can_be_chosen_and_is_compiled_at_once_and_only_once(machine, monkeypatch):
    monkeypatch.setenv(VARIABLE, "gsplat")
    assert backend_of(GPU) == backend_of(torch.device("cuda", 0)) == "gsplat"
    assert machine.imported == ["gsplat.cuda._backend"] and backend_of(torch.device("cpu")) == "numba"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"triton": None}, "not installed, so run: pip install triton"),
        ({"triton": "3.3.1"}, "too old"),
        ({"capability": (6, 1)}, "7.5 or later"),
        ({"fault": "Failed to find C compiler"}, "Failed to find C compiler"),
    ],
)
def test_without_a_working_triton_gsplat_steps_in_and_one_line_says_why(machine, monkeypatch, capsys, change, reason):
    vars(machine).update(change)
    monkeypatch.setattr(choice, "why_unusable", lambda: None)
    monkeypatch.setattr(choice, "backend_fault", lambda backend, _: backends.obstacle(backend))
    monkeypatch.setattr(choice, "described", backend_of)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert choice.announced_device() == GPU
    why, where = capsys.readouterr().out.splitlines()
    assert reason in why and where == "Running on gsplat."

    machine.nvcc = None
    forget()
    with pytest.raises(UserError, match=f"{reason}.*nvcc.* is not on PATH"):
        backend_of(GPU)
    assert choice.announced_device().type == "cpu" and "falls to the CPU" in capsys.readouterr().out
    monkeypatch.setenv(VARIABLE, "triton")
    with pytest.raises(UserError, match=f"{reason}.*Unset it"):
        choice.usable_device()


def test_a_misspelt_backend_is_refused(monkeypatch):
    monkeypatch.setenv(VARIABLE, "gsplt")
    with pytest.raises(UserError, match="must be triton or gsplat"):
        backend_of(torch.device("cpu"))


def test_a_kernel_refuses_a_tensor_that_it_would_misread(triton_backend):
    from splat_core.kernels import gpu

    gpu.try_out(triton_backend.device)
    with pytest.raises(ValueError, match="contiguous"):
        gpu._count_up(1, torch.zeros(64, dtype=torch.int32, device=triton_backend.device)[::2])


def test_the_viewer_s_tracer_sees_nothing_of_a_launch(triton_backend):
    from splat_core.kernels import gpu

    files = set()
    sys.settrace(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        gpu.try_out(triton_backend.device)
    finally:
        sys.settrace(None)
    assert gpu.__file__ in files and not [name for name in files if "/triton/" in name]
