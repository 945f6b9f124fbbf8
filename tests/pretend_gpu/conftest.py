import gc

import pytest
import torch

from splat_core.scenes.sample import write_sample_capture
from tests.conftest import HAS_TRITON
from tests.pretend_gpu.machine import Machine


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """The pretend device. A test fails if CUDA would have refused anything in it."""
    if torch.cuda.is_available() or not HAS_TRITON:
        pytest.skip("needs Triton and no GPU")
    with Machine(monkeypatch, tmp_path / "cache").running() as machine:
        gc.freeze()
        yield machine
    assert not machine.memory.faults


@pytest.fixture(autouse=True)
def short_films(monkeypatch):
    monkeypatch.setattr("hires_splat.make.flight.SECONDS", (0.1, 0.1))
    monkeypatch.setattr("hires_splat.make.showing._SIDES", (64, 128))


@pytest.fixture(scope="session")
def small_capture(tmp_path_factory):
    """Every operation on the pretend device is slow, so it has few photos."""
    folder = tmp_path_factory.mktemp("small")
    write_sample_capture(folder / "capture", views=6, width=48, height=32)
    return folder / "capture"
