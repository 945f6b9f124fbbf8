"""Runs every trial that the output folder lacks, then writes results.json, table.md and report.html there."""

import json
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import tyro

from scripts.benchmarks.splatsure_quality.report import html_report
from scripts.benchmarks.splatsure_quality.tables import markdown_table
from scripts.benchmarks.splatsure_quality.trials import ENLARGED, Trial, run_trial

_PAPER, _LOWERED = "Paper's recipe", "SRGS at mean W"
_SRGS = {"recipe": "srgs"}
_BASELINES = {
    "3DGS": {"recipe": "paper", "lr_fraction": 1.0},
    "Mip-Splatting": {"recipe": "mip-splatting"},
    "No SR": {"recipe": "srgs", "sr_weighting": "none"},
    "SRGS": _SRGS,
    _LOWERED: _SRGS,
    _PAPER: {"recipe": "paper"},
    "Ours with no SR": {"sr_weighting": "none"},
}


@dataclass
class Benchmark:
    captures: list[Path]
    """Each is trained at a quarter of its size, with every eighth photo held out."""
    output: Path
    """Use the same folder again to resume, or to add captures, upsamplers or seeds."""
    upsamplers: tuple[str, ...] = ("builtin",)
    """The baselines use the first, and our default each."""
    steps: int = 3000
    max_gaussians: int = 50_000
    seeds: tuple[int, ...] = (0,)
    taus: tuple[float, ...] = (1.0, 1.3, 2.0)
    """Other values of τ, tried on the first capture with the first seed and upsampler."""
    only: tuple[str, ...] = ()
    """Train only the methods whose names start with one of these."""
    workers: int = 1
    """Trials at a time. With more than one, each gets a single thread."""
    lpips: bool = True
    cold_cache: bool = False
    """Upscale afresh in every trial, so that its time includes that."""

    def trials(self) -> Iterator[Trial]:
        for seed in self.seeds:
            for capture in self.captures:
                base = Trial(capture.resolve(), "", seed, self.output.resolve(), self.steps, self.upsamplers[0])
                base = replace(base, max_gaussians=self.max_gaussians, lpips=self.lpips, cold_cache=self.cold_cache)
                yield from (replace(base, method=name, model_options=options) for name, options in _BASELINES.items())
                for upsampler in self.upsamplers:
                    yield replace(base, method=f"Default, {Path(upsampler).stem}", upsampler=upsampler)
                for tau in self.taus if (capture, seed) == (self.captures[0], self.seeds[0]) else ():
                    yield replace(base, method=f"Tau {tau:g}", model_options={"ratio_threshold": tau})


def _run_all(trials: list[Trial], workers: int) -> None:
    threads = 1 if workers > 1 else torch.get_num_threads()
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), torch.set_num_threads, (threads,)) as pool:
        list(pool.map(run_trial, [trial for trial in trials if not trial.result()]))


def main(benchmark: Benchmark) -> None:
    trials = list(benchmark.trials())
    if stale := [trial for trial in trials if (result := trial.result()) and not trial.matches(result)]:
        raise SystemExit(f"{stale[0].folder()} was run for other steps or another budget. Use a new --output.")
    chosen = [trial for trial in trials if trial.method.startswith(benchmark.only or "")]
    _run_all([trial for trial in chosen if trial.method != _LOWERED], benchmark.workers)
    lowered = [
        replace(trial, model_options=_SRGS | {"uniform_weight": paper["mean_weight"]})
        for trial in chosen
        if trial.method == _LOWERED and (paper := trial.result(_PAPER))
    ]
    _run_all(lowered, benchmark.workers)

    results = [
        result | {"folder": str(trial.folder(method))}
        for trial in trials
        for method in [trial.method] + [ENLARGED] * (trial.method == "3DGS")
        if (result := trial.result(method))
    ]
    (benchmark.output / "results.json").write_text(json.dumps(results, indent=1))
    (benchmark.output / "table.md").write_text(markdown_table(results), "utf-8")
    (benchmark.output / "report.html").write_text(html_report(results), "utf-8")
    print(markdown_table(results))


if __name__ == "__main__":
    main(tyro.cli(Benchmark))
