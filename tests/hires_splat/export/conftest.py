import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).parents[2] / "stored_runs"


@pytest.fixture
def lone_run(tmp_path):
    """A copy of a stored run, without its capture."""

    def copy(version=3, method="splatsure"):
        return shutil.copytree(STORED / f"format-{version}/outputs/capture/{method}/run", tmp_path / "run")

    return copy
