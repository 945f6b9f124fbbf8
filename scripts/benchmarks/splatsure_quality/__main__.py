"""Runs every trial that the output folder lacks, then writes results.json, table.md and report.html there."""

import functools
import json
import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

import torch
import tyro

from scripts.benchmarks.splatsure_quality.poor_input import write_poor_capture
from scripts.benchmarks.splatsure_quality.report import html_report
from scripts.benchmarks.splatsure_quality.running import PLAIN_3DGS, run_trial
from scripts.benchmarks.splatsure_quality.tables import Comparison, markdown_tables
from scripts.benchmarks.splatsure_quality.trials import Result, Trial
from splat_core.errors import UserError, exit_on_user_error
from splat_core.host.capture import default_parser, load_capture
from splat_core.host.parsers import read_listing
from splatsure_ns.config import PoseConfig, SplatsureModelConfig

_PAPER, _EVEN = "Paper's recipe", "Even SR at the paper's mean W"
_BASELINES = {_PAPER: {"recipe": "paper"}, "SRGS": {"recipe": "srgs"}, "Mip-Splatting": {"recipe": "mip-splatting"}}
_ABLATIONS: dict[str, dict[str, Any]] = {
    PLAIN_3DGS: {"recipe": "paper", "lr_fraction": 1.0},
    "No SR": {"recipe": "srgs", "sr_weighting": "none"},
    _EVEN: {"recipe": "srgs"},
    "Ours with no SR": {"sr_weighting": "none"},
    "Ours with SR everywhere": {"sr_weighting": "everywhere"},
    "Ours from the sparse points": {"start": "points"},
    "Ours with no exposure": {"fit_exposure": False},
    "Ours with no blur": {"fit_blur": False},
    "Ours with no pose": {"camera_optimizer": PoseConfig(mode="off")},
    "Ours with no prior": {"surface_prior": False},
}


def distinct_names(paths: Sequence[Path]) -> dict[Path, str]:
    """The fewest last parts of each path that tell it from the others."""

    def name(path: Path) -> str:
        others = set(paths) - {path}
        lengths = (n for n in range(1, len(path.parts)) if all(path.parts[-n:] != other.parts[-n:] for other in others))
        return Path(*path.parts[-next(lengths, 0) :]).as_posix()

    return {path: name(path) for path in paths}


@functools.cache
def _folder_of_originals(capture: Path) -> Path:
    shots = read_listing(default_parser(capture), "auto").shots
    return Path(os.path.commonpath([shot.path.parent for shot in shots]))


@dataclass
class Benchmark:
    captures: list[Path]
    """Each is trained at a quarter of its size, with every eighth photo held out."""
    output: Path
    """Use the same folder again to resume, or to add to it. A trial is reused only if all its settings are the same."""
    inputs: tuple[Literal["clean", "poor"], ...] = ("clean", "poor")
    """Clean is images_4, or else a bicubic shrink. Poor adds blur, noise, JPEG and errors of exposure and pose."""
    upsamplers: tuple[str, ...] = ("builtin",)
    """The baselines use the first, and our default each."""
    steps: int | None = None
    """For each scene that a recipe trains: the paper's trains two. If None, ns-train's default."""
    max_gaussians: int | None = None
    """If None, ns-train's default."""
    seeds: tuple[int, ...] = (0,)
    ablations: bool = False
    """Add plain 3DGS, no SR, SRGS with as little SR as the paper's recipe has, and ours without each part."""
    taus: tuple[float, ...] = ()
    """Other values of τ, tried on the first capture and input, with the first upsampler."""
    only: tuple[str, ...] = ()
    """Train only the methods whose names start with one of these."""
    workers: int = 1
    """Trials at a time. With more than one, each gets a single thread."""
    lpips: bool = True
    cold_cache: bool = False
    """Upscale afresh in every trial. Otherwise only the first trial on each capture has that in its time."""

    def __post_init__(self) -> None:
        self.captures = list(dict.fromkeys(capture.resolve() for capture in self.captures))
        self.output, self.seeds = self.output.resolve(), tuple(dict.fromkeys(self.seeds))

    def check(self) -> None:
        if not (self.captures and self.inputs and self.upsamplers and self.seeds):
            raise UserError("--captures, --inputs, --upsamplers and --seeds each need at least one value.")
        methods = list(dict.fromkeys(trial.method for trial in self.trials()))
        if unmatched := [start for start in self.only if not any(method.startswith(start) for method in methods)]:
            raise UserError(f"--only {unmatched[0]} starts no method's name. They are: {'; '.join(methods)}.")
        for capture in self.captures:
            if self.output.is_relative_to(capture):
                raise UserError(f"--output must lie outside the capture {capture}.")
            if not load_capture(replace(default_parser(capture), downscale_factor=1)).held_out:
                raise UserError(f"{capture} has no held-out photo.")

    def trials(self) -> Iterator[Trial]:
        """In the order of the tables' rows."""
        names = distinct_names([Path(upsampler) for upsampler in self.upsamplers])
        for upsampler in dict.fromkeys(self.upsamplers):
            yield from self._each(f"Default, {names[Path(upsampler)]}", upsampler=upsampler)
        for method, options in (_BASELINES | (_ABLATIONS if self.ablations else {})).items():
            yield from self._each(method, model_options=options)
        for trial in self._each("Ceiling", inputs=["large"], model_options={"sr_weighting": "everywhere"}):
            yield replace(trial, upsampler=str(_folder_of_originals(trial.capture)))
        for tau in self.taus:
            for trial in self._each(f"Tau {tau:g}", inputs=self.inputs[:1], model_options={"ratio_threshold": tau}):
                if trial.capture == self.captures[0]:
                    yield trial

    def _each(self, method: str, inputs: Sequence[Any] = (), **changes: Any) -> Iterator[Trial]:
        shared = {name: getattr(self, name) for name in ("steps", "max_gaussians", "lpips", "cold_cache")}
        shared |= {"upsampler": self.upsamplers[0]} | changes
        for seed, capture, input in product(self.seeds, self.captures, dict.fromkeys(inputs or self.inputs)):
            yield Trial(capture, input, method, seed, self.output, **shared)


def _papers_twin(trial: Trial) -> Trial:
    return replace(trial, method=_PAPER, model_options=_BASELINES[_PAPER])


def _settled(trial: Trial) -> Trial:
    """The even weight is known once the paper's recipe has run."""
    if trial.method != _EVEN or not (paper := _papers_twin(trial).results()):
        return trial
    return replace(trial, model_options={**trial.model_options, "uniform_weight": paper[0]["mean_weight"]})


def _run_all(trials: list[Trial], workers: int) -> None:
    pending = {trial.folder: trial for trial in trials if not trial.results()}.values()
    for trial in pending:
        if not trial.data.exists():
            write_poor_capture(trial.capture, trial.data)
    if workers == 1:
        for trial in pending:
            run_trial(trial)
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        list(pool.map(run_trial, pending))


def _labelled(trial: Trial, capture: str) -> Iterator[Result]:
    tau = trial.model_options.get("ratio_threshold", SplatsureModelConfig.ratio_threshold)
    labels = {"capture": capture, "input": trial.input, "seed": trial.seed, "tau": tau}
    for result in trial.results():
        method = f"{trial.method} {result['drawing']}".strip()
        yield labels | {"method": method, "folder": str(trial.folder / result["drawing"])} | result


@exit_on_user_error()
def main(benchmark: Benchmark) -> None:
    benchmark.check()
    chosen = [trial for trial in benchmark.trials() if trial.method.startswith(benchmark.only or "")]
    _run_all([_papers_twin(trial) if trial.method == _EVEN else trial for trial in chosen], benchmark.workers)
    _run_all([_settled(trial) for trial in chosen], benchmark.workers)

    names = distinct_names(benchmark.captures)
    results = [result for trial in benchmark.trials() for result in _labelled(_settled(trial), names[trial.capture])]
    default = next(benchmark.trials()).method
    comparison = Comparison(results, list(names.values()), benchmark.inputs, benchmark.seeds, default)
    tables = markdown_tables(comparison)
    (benchmark.output / "results.json").write_text(json.dumps(results, indent=1))
    (benchmark.output / "table.md").write_text(tables, "utf-8")
    (benchmark.output / "report.html").write_text(html_report(comparison), "utf-8")
    print(tables)


if __name__ == "__main__":
    main(tyro.cli(Benchmark))
