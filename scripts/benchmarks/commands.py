"""Running a command as a user would, with the time of each line that it prints and its peak memory."""

import os
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_gigabytes: float
    lines: list[tuple[float, str]]
    """Each with its time since the start."""

    def time_of(self, pattern: str) -> float:
        """When the first line that matches was printed."""
        return next(seconds for seconds, line in self.lines if re.search(pattern, line))


def run(*words: object, **environment: str) -> Finished:
    command = [str(word) for word in words]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"} | environment
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        lines = [(time.perf_counter() - start, line.decode(errors="replace")) for line in process.stdout]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{shlex.join(command)} failed:\n" + "".join(line for _, line in lines[-30:]))
    return Finished(time.perf_counter() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6), lines)


def flags(prefix: str, **options: object) -> list[str]:
    """flags("pipeline.model", sh_degree=0) is ["--pipeline.model.sh-degree", "0"]."""
    return [word for name, value in options.items() for word in (f"--{prefix}.{name.replace('_', '-')}", str(value))]
