"""Finished runs of both methods, made by the real command."""

import pytest
from filelock import FileLock

from tests.commands.shell import call, run, train_command


@pytest.fixture(scope="session", params=["splatsure", "rosplat"])
def finished_run(request, tiny_capture, tmp_path_factory):
    """The method's name and its config.yml. The first worker that needs it makes it for all."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if hasattr(request.config, "workerinput") else base) / f"finished-{request.param}"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "done").exists():
            train_in_two_goes(request.param, tiny_capture, folder)
            (folder / "done").touch()
    return request.param, folder / "outputs" / tiny_capture.name / request.param / "second" / "config.yml"


def train_in_two_goes(method, tiny_capture, folder):
    """From relative paths."""
    folder.mkdir()
    (folder / "capture").symlink_to(tiny_capture)
    first, total = {"splatsure": (60, 300), "rosplat": (0, 2)}[method]
    call(*train_command(method, "capture", first, "--timestamp", "first", "--vis", "tensorboard"), cwd=folder)
    runs = folder / "outputs" / tiny_capture.name / method
    resume = ["--timestamp", "second", "--load-dir", runs.relative_to(folder) / "first" / "nerfstudio_models"]
    output = run(*train_command(method, "capture", total, *resume), cwd=folder)
    assert f"Resuming after {first} of {total} steps" in output
    assert "http://127.0.0.1:" in output
