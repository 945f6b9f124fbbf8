"""Kills `ns-train splatsure` at random moments, resumes it each time, and compares it with an unbroken run."""

import itertools
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import tyro

from splat_core.files.torch_files import read_torch_file
from splat_core.scenes.sample import write_sample_capture
from splat_core.stored.checkpoints import all_checkpoints

_NS_TRAIN = [str(Path(sys.executable).with_name("ns-train")), "splatsure"]


def _new_run(folder: Path, name: str, steps: int) -> list[str]:
    """Saves so often that many kills land in the middle of one."""
    options = f"--timestamp {name} --max-num-iterations {steps} --steps-per-save 2 --vis tensorboard"
    options += " --pipeline.upsampler.name builtin"
    paths = ["--data", folder / "sample", "--output-dir", folder, "--pipeline.upsampler.cache-dir", folder / name]
    return [*_NS_TRAIN, *options.split(), *map(str, paths), "nerfstudio-data", "--downscale-factor", "4"]


def _run(command: list[str], lifetime: float | None) -> float | None:
    """The seconds that it trained for, or None if it was killed. Start-up, when nothing is at stake, does not count."""
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as job:
        output = "".join(itertools.takewhile(lambda line: not line.startswith("Upsampler:"), job.stdout))
        start = time.perf_counter()
        try:
            output += job.communicate(timeout=lifetime)[0]
        except subprocess.TimeoutExpired:
            job.kill()
            return None
    if job.returncode:
        raise SystemExit(f"The run failed:\n{output[-3000:]}")
    return time.perf_counter() - start


def main(kills: int = 20, steps: int = 600, seed: int = 0) -> None:
    chance = random.Random(seed)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_sample_capture(folder / "sample", views=17, width=128, height=96)
        unbroken, broken = (folder / "sample" / "splatsure" / name for name in ("unbroken", "broken"))
        seconds = _run(_new_run(folder, unbroken.name, steps), None)
        command, resume = (
            _new_run(folder, broken.name, steps),
            [*_NS_TRAIN, "--load-config", str(broken / "config.yml")],
        )
        for kill in range(1, kills + 1):
            if _run(command, chance.uniform(0, 2.5 * seconds / kills)) is not None:
                raise SystemExit(f"The run finished before kill {kill}. Raise --steps.")
            newest = [path.name for path in all_checkpoints(broken / "nerfstudio_models")][-1:]
            print(f"Kill {kill}: {newest}, mid-save: {any(broken.glob('.*.partial'))}", flush=True)
            command = resume
        _run(resume, None)
        a, b = (
            read_torch_file(all_checkpoints(run / "nerfstudio_models")[-1])["pipeline"] for run in (unbroken, broken)
        )
    if differing := [name for name in a if not torch.equal(a[name], b[name])]:
        raise SystemExit(f"The runs differ in {differing}.")
    print(f"After {kills} kills the run ended bit for bit as the unbroken one.")


if __name__ == "__main__":
    tyro.cli(main)
