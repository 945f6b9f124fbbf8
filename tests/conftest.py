import importlib
import os
import shutil

import pytest
import torch

from splat_core.scenes.sample import write_sample_capture

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def pytest_configure(config):
    """Compiles gsplat once, before the workers start. In the private cache each would do so again, for minutes."""
    if torch.cuda.is_available():
        os.environ.setdefault("TORCH_EXTENSIONS_DIR", str(config.cache.mkdir("torch_extensions")))
        importlib.import_module("gsplat.cuda._backend")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    """Runs a test on the CPU, and again on CUDA where there is one. `pytest -k cuda` selects the latter."""
    torch.backends.cudnn.allow_tf32 = False
    return torch.device(request.param)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps upscaled images out of the user's cache, and makes sure that no test downloads a model."""
    with pytest.MonkeyPatch.context() as patch:
        if not os.environ.get("STABLESR_DIR"):
            patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setattr("platformdirs.user_cache_path", lambda _: tmp_path_factory.getbasetemp() / "cache")
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
        yield


@pytest.fixture(autouse=True)
def empty_hub(monkeypatch, tmp_path):
    """Models that the user has downloaded must not stand in for a test's own."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture(scope="session")
def tiny_capture(tmp_path_factory):
    """17 photos of 96x64, and of 24x16 in images_4. Shared, so tests copy it before they change it."""
    folder = tmp_path_factory.mktemp("captures") / "tiny room.v1"
    write_sample_capture(folder, views=17, width=96, height=64)
    return folder


@pytest.fixture
def capture_copy(tiny_capture, tmp_path):
    return shutil.copytree(tiny_capture, tmp_path / "capture")
