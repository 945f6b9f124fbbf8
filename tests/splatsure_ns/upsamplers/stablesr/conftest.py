import shutil

import pytest

from tests.splatsure_ns.upsamplers.stablesr.tiny_checkpoint import write_tiny_stablesr


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    folder = write_tiny_stablesr(tmp_path_factory.mktemp("stablesr"))
    yield folder
    shutil.rmtree(folder)
