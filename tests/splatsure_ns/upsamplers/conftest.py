import pytest
from huggingface_hub import constants

from splatsure_ns.upsamplers import UpsamplerConfig
from tests.splatsure_ns.upsamplers.helpers import write_compact


@pytest.fixture(autouse=True)
def no_network(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture
def config(tmp_path):
    return UpsamplerConfig(name=write_compact(tmp_path / "compact.pth"), tile_context=8, cache_dir=tmp_path / "cache")
