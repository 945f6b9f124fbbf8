import gc
import importlib.metadata
import importlib.util
import os
import shutil
from dataclasses import dataclass

import pytest
import torch

from splat_core.errors import UserError
from splat_core.kernels.backends import VARIABLE, backend_of, too_old
from splat_core.scenes.sample import write_sample_capture

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
HAS_TRITON = bool(importlib.util.find_spec("triton")) and not too_old(importlib.metadata.version("triton"))
needs_triton = pytest.mark.skipif(not HAS_TRITON, reason="needs a recent Triton")
# Triton either compiles or interprets, and settles which as it is imported.
needs_interpreter = pytest.mark.skipif(torch.cuda.is_available() or not HAS_TRITON, reason="needs Triton and no GPU")


def pytest_configure(config):
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"
        return
    # gsplat compiles once, before the workers start. In the private cache each would do so again, for minutes.
    os.environ.setdefault("TORCH_EXTENSIONS_DIR", str(config.cache.mkdir("torch_extensions")))
    if "not gsplat" not in config.getoption("keyword"):
        with pytest.MonkeyPatch.context() as patch:
            gsplat_fault(patch)


def gsplat_fault(monkeypatch):
    """Chooses gsplat and compiles it, or says why it cannot be had."""
    monkeypatch.setenv(VARIABLE, "gsplat")
    try:
        backend_of(torch.device("cuda"))
    except UserError as error:
        return str(error)
    return None


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    """Runs a test on the CPU, and again on CUDA where there is one. `pytest -k cuda` selects the latter."""
    return torch.device(request.param)


@pytest.fixture
def without_tf32(monkeypatch):
    """For a network held to single precision. All other tests convolve in TF32 on CUDA, as users do."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@dataclass(frozen=True)
class Backend:
    device: torch.device
    name: str
    is_slow: bool = False


@pytest.fixture
def interpreted(monkeypatch):
    """Runs the Triton kernels on CPU tensors."""
    from tests.splat_core.kernels.interpreter import prepare

    monkeypatch.setenv(VARIABLE, "triton")
    prepare(monkeypatch)
    return Backend(torch.device("cpu"), "triton", is_slow=True)


_ON_TRITON = [
    pytest.param("interpreted", marks=needs_interpreter),
    pytest.param("cuda-triton", marks=[needs_cuda, needs_triton]),
]


def chosen_backend(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.delenv(VARIABLE, raising=False)
        return Backend(torch.device("cpu"), "numba")
    if request.param == "interpreted":
        return request.getfixturevalue("interpreted")
    name = request.param.removeprefix("cuda-")
    if name == "gsplat" and (fault := gsplat_fault(monkeypatch)):
        pytest.skip(fault)
    monkeypatch.setenv(VARIABLE, name)
    return Backend(torch.device("cuda"), name)


# A test that takes one of these runs on each set of kernels that the machine has: any, ours, or our Triton ones.
backend = pytest.fixture(
    chosen_backend, params=["cpu", *_ON_TRITON, pytest.param("cuda-gsplat", marks=needs_cuda)], name="backend"
)
own_backend = pytest.fixture(chosen_backend, params=["cpu", *_ON_TRITON], name="own_backend")
triton_backend = pytest.fixture(chosen_backend, params=_ON_TRITON, name="triton_backend")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module", autouse=True)
def brief_collections():
    """Every upsampling collects garbage, which would otherwise search all that the whole suite has imported."""
    gc.collect()
    gc.freeze()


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
