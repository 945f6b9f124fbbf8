import pytest

from splatsure_ns.upsamplers import UpsamplerConfig
from tests.splatsure_ns.upsamplers.helpers import write_compact


@pytest.fixture
def config(tmp_path):
    return UpsamplerConfig(name=write_compact(tmp_path / "compact.pth"), tile_context=8, cache_dir=tmp_path / "cache")
