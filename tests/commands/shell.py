"""Calling the installed commands."""

import io
import os
import subprocess
import sys
from contextlib import redirect_stdout
from importlib.metadata import entry_points
from pathlib import Path

import pytest


def start(*words, **options):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1", "COLUMNS": "200"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    return subprocess.Popen(list(map(str, words)), env=environment, stdin=subprocess.DEVNULL, **options)


def run(*words, **options):
    process = start(*words, **options)
    output, _ = process.communicate()
    assert process.returncode == 0, output[-4000:]
    return output


def call(command, *words, cwd="."):
    """As `run`, but in this process, which saves ten seconds of imports. Each command still gets one `run`."""
    (script,) = entry_points(group="console_scripts", name=command)
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as output:
        patch.chdir(cwd)
        patch.setattr("sys.argv", [command, *map(str, words)])
        script.load()()
    return output.getvalue()


def train_command(method, data, steps, *options):
    """With nothing to download."""
    words = ["ns-train", method, "--data", data, "--max-num-iterations", steps, "--pipeline.model.lpips-metric", False]
    if method == "rosplat":
        return [*words, "--pipeline.model.loss.lpips-weight", 0, *options]
    words += ["--pipeline.upsampler.name", "builtin"]
    return [*words, *options, "nerfstudio-data", "--downscale-factor", 4]
