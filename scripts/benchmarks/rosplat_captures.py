"""Score RoSplat with no training on real captures. Run as `python -m scripts.benchmarks.rosplat_captures`."""

import math
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import tyro
from matplotlib.figure import Figure

from rosplat_ns.backbones.sweep import SweepBackbone, load_sweep
from rosplat_ns.data.captures import scene_of
from rosplat_ns.data.options import InputConfig
from rosplat_ns.data.scene import Sizing, read_at
from rosplat_ns.modules.settling import PredictedScene
from rosplat_ns.options import NormalizationConfig
from rosplat_ns.prediction import ScenePredictor
from scripts.benchmarks.rosplat_measures import holes_percent, label_doublings, markdown_table, mean_scores, save_plot
from splat_core.cache import BudgetCache
from splat_core.capture.pixels import Pixels
from splat_core.drawing.shown import ShownScene
from splat_core.errors import exit_on_user_error
from splat_core.host.capture import default_parser, load_capture
from splat_core.render import RenderOptions, render
from splat_core.scoring.scores import score_view
from splat_core.view import View

ZOOM = 8
Row = dict[str, Any]


@dataclass(frozen=True)
class Benchmark:
    """Every eighth view is a target and never an input. A `stored` scene is made from views that cover the capture,
    and a `nearest` one afresh from each target's nearest views. Both come from the code that the commands run."""

    captures: tyro.conf.Positional[list[Path]]
    views: tuple[int, ...] = (8, 16, 32, 64, 256)
    """Of the stored scenes. A number past a capture's photos means all of them."""
    nearest_views: tuple[int, ...] = (8, 16)
    nearest_targets: int = 4
    """Each costs a prediction, so only this many of a capture's targets, evenly spaced, get nearest scenes."""
    shrink: int = 4
    """The photos are made this many times smaller."""
    plot: Path | None = None
    """A PNG file for the aligned PSNR by the number of views."""
    weights: Path | None = None
    """By default the shipped ones."""
    untrained: bool = False
    normalization: NormalizationConfig = field(default_factory=NormalizationConfig)
    fit_photos: bool = True

    @torch.no_grad()
    def run(self) -> None:
        torch.manual_seed(0)
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        backbone = (SweepBackbone() if self.untrained else load_sweep(self.weights)).to(device).eval()
        rows = []
        for path in self.captures:
            for row in self._score(path, backbone, device):
                rows.append({"capture": path.name} | row)
                print(markdown_table(rows[-1:]).splitlines()[-1], file=sys.stderr)
        print(markdown_table(rows))
        if self.plot:
            save_plot(_plot(rows), self.plot)

    def _score(self, path: Path, backbone: SweepBackbone, device: torch.device) -> Iterator[Row]:
        capture = load_capture(default_parser(path))
        pixels = math.prod(capture.train[0].size) // self.shrink**2
        scene = scene_of(capture, Sizing(InputConfig(pixels=pixels, max_megapixels=math.inf), 1), BudgetCache(2**28))
        predictor = ScenePredictor(backbone, scene, device, self.normalization, fit_photos=self.fit_photos)
        targets = [(frame.view().resized(*scene.size), read_at(frame, scene.size)) for frame in capture.held_out]

        for count in sorted({min(count, len(scene.frames)) for count in self.views}):
            chosen, start = scene.covering_indices(count), time.process_time()
            stored = predictor.from_only(chosen)
            cost = {"gaussians": len(stored.gaussians), "cpu_seconds": time.process_time() - start}
            scores = [_scores(stored, view.to(device), photo.to(device)) for view, photo in targets]
            yield {"scene": "stored", "views": count} | mean_scores(scores) | cost
        for count in self.nearest_views:
            scores = [
                _scores(predictor.near(view, count), view.to(device), photo.to(device))
                for view, photo in targets[:: math.ceil(len(targets) / self.nearest_targets)]
            ]
            yield {"scene": "nearest", "views": count} | mean_scores(scores)


def _scores(scene: PredictedScene, view: View, photo: Pixels) -> dict[str, float]:
    shown = ShownScene(scene.gaussians, RenderOptions(), view.intrinsics.new_zeros(3))
    large_alpha = render(scene.surface, view.resized(ZOOM * view.width, ZOOM * view.height)).alpha
    holes = float(holes_percent(scene, view, large_alpha))
    return score_view(shown, view, photo, with_lpips=False).scores | {"holes_percent": holes}


def _plot(rows: list[Row]) -> Figure:
    captures = list(dict.fromkeys(row["capture"] for row in rows))
    figure = Figure(figsize=(3.6 * len(captures), 3.2), layout="constrained")
    for axes, capture in zip(figure.subplots(1, len(captures), squeeze=False)[0], captures, strict=True):
        shown = [row for row in rows if row["capture"] == capture]
        for scene in dict.fromkeys(row["scene"] for row in shown):
            points = [(row["views"], row["aligned_psnr"]) for row in shown if row["scene"] == scene]
            axes.plot(*zip(*points, strict=True), marker="o", label=scene)
        axes.set(title=capture, xlabel="input views", ylabel="aligned PSNR (dB)")
        label_doublings(axes, [row["views"] for row in shown])
    figure.axes[0].legend()
    return figure


if __name__ == "__main__":
    with exit_on_user_error():
        tyro.cli(Benchmark).run()
