"""Finished runs of both methods, made by the real command."""

import pytest

from tests.commands.shell import run, train_command


@pytest.fixture(scope="session", params=["splatsure", "rosplat"])
def finished_run(request, tiny_capture, tmp_path_factory):
    """The method's name and its config.yml. It is trained in two goes, from relative paths."""
    method, folder = request.param, tmp_path_factory.mktemp(request.param)
    (folder / "capture").symlink_to(tiny_capture)
    first, total = {"splatsure": (60, 300), "rosplat": (0, 2)}[method]
    run(*train_command(method, "capture", first, "--timestamp", "first"), cwd=folder)
    runs = folder / "outputs" / tiny_capture.name / method
    resume = ["--timestamp", "second", "--load-dir", runs.relative_to(folder) / "first" / "nerfstudio_models"]
    output = run(*train_command(method, "capture", total, *resume), cwd=folder)
    assert f"Resuming after {first} of {total} steps" in output
    assert "http://127.0.0.1:" in output
    return method, runs / "second" / "config.yml"
