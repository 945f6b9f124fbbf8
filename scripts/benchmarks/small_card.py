"""Runs `hires-splat make` on a large GPU as if it had less memory, and reports its time and the most that it held."""

import time
from pathlib import Path

import torch
import tyro

from hires_splat.make.options import MakeOptions
from hires_splat.make.run import make

_GIGABYTE = 2**30


def main(source: tyro.conf.Positional[Path], output: Path, gigabytes: float = 8, steps: int | None = None) -> None:
    """Args:
    source: What `make` takes.
    output: A new folder.
    gigabytes: The card's memory. What CUDA itself takes comes off it.
    steps: As `make` takes them.
    """
    free, total = torch.cuda.mem_get_info()
    allowed = min(gigabytes * _GIGABYTE - (total - free), free)
    torch.cuda.set_per_process_memory_fraction(allowed / total)
    began = time.perf_counter()
    make(MakeOptions(source, output, steps=steps))
    print(
        f"{time.perf_counter() - began:.0f} s. Of {allowed / _GIGABYTE:.2f} GB, tensors took up to "
        f"{torch.cuda.max_memory_allocated() / _GIGABYTE:.2f}. Ran out {torch.cuda.memory_stats()['num_ooms']} times."
    )


if __name__ == "__main__":
    tyro.cli(main)
