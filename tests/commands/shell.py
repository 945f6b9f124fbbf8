"""Calling the installed commands."""

import os
import subprocess
import sys
from pathlib import Path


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


def train_command(method, data, steps, *options):
    """With nothing to download."""
    words = ["ns-train", method, "--data", data, "--max-num-iterations", steps, "--pipeline.model.lpips-metric", False]
    if method == "rosplat":
        return [*words, "--pipeline.model.loss.lpips-weight", 0, *options]
    words += ["--pipeline.upsampler.name", "builtin"]
    return [*words, *options, "nerfstudio-data", "--downscale-factor", 4]
