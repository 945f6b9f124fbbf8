import pytest

from splat_core.scenes.sample import write_sample_capture


@pytest.fixture(scope="session")
def capture(tmp_path_factory):
    """Shared, so tests copy it before they change it."""
    folder = tmp_path_factory.mktemp("captures") / "room"
    write_sample_capture(folder, views=17, width=64, height=48)
    return folder
