"""Score RoSplat with no training on real captures. Run as `python -m scripts.benchmarks.rosplat_captures`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch
import tyro

from rosplat_ns.backbones.sweep import SweepBackbone, load_sweep
from rosplat_ns.data.captures import scene_of
from rosplat_ns.data.options import InputConfig
from rosplat_ns.data.scene import Sizing
from rosplat_ns.inputs.images import pose_images, resize_masked
from rosplat_ns.inputs.views import covering_views, nearest_views
from rosplat_ns.options import NormalizationConfig
from rosplat_ns.prediction import Prediction, predict
from scripts.benchmarks.rosplat_measures import holes_percent, markdown_table, mean_scores, measure
from splat_core.cache import BudgetCache
from splat_core.errors import exit_on_user_error
from splat_core.host.capture import default_parser, load_capture
from splat_core.photometric.metrics import psnr
from splat_core.render import render


@dataclass(frozen=True)
class Benchmark:
    """Every eighth view is a target and never an input. `psnr` is one scene from views that cover the capture;
    `psnr_nearest` is a fresh one from each target's nearest views; `psnr_copy` is the nearest photo as it is."""

    captures: tyro.conf.Positional[list[Path]]
    views: tuple[int, ...] = (2, 4, 8, 16)
    hole_views: int = 8
    """The number of views at which holes are counted, in 8x renders of the covering scene."""
    shrink: int = 2
    """The photos are made this many times smaller."""
    weights: Path | None = None
    """By default the shipped ones."""
    untrained: bool = False
    normalization: NormalizationConfig = field(default_factory=NormalizationConfig)

    @torch.no_grad()
    def run(self) -> None:
        torch.manual_seed(0)
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        backbone = (SweepBackbone() if self.untrained else load_sweep(self.weights)).to(device)
        results = {path.name: list(self._score(path, backbone, device)) for path in self.captures}
        results["mean"] = [mean_scores(list(rows)) for rows in zip(*results.values(), strict=True)]
        table = [
            {"capture": name, "views": count} | row
            for name, rows in results.items()
            for count, row in zip(self.views, rows, strict=True)
        ]
        print(markdown_table(table))

    def _score(self, path: Path, backbone: SweepBackbone, device: torch.device) -> Iterator[dict[str, float]]:
        capture = load_capture(default_parser(path))
        width, height = (side // self.shrink for side in capture.train[0].size)
        photos, truths = (
            [resize_masked(frame.read().over(torch.zeros(3)), (width, height))[0].to(device) for frame in frames]
            for frames in (capture.train, capture.held_out)
        )
        views = [frame.view() for frame in capture.train]
        targets = [frame.view().resized(width, height).to(device) for frame in capture.held_out]
        ranges = scene_of(capture, Sizing(InputConfig(pixels=width * height), 1), BudgetCache(2**28)).depth_range

        def predict_from(chosen: list[int]) -> Prediction:
            inputs = pose_images(
                [photos[n] for n in chosen], [views[n] for n in chosen], ranges[chosen], (width, height)
            )
            return predict(backbone, inputs, self.normalization)

        for count in self.views:
            stored, rows = predict_from(covering_views(views, ranges, count)), []
            for target, truth in zip(targets, truths, strict=True):
                nearest = nearest_views(target, views, ranges, count)
                fresh = measure(predict_from(nearest), target, truth)[0]
                row = measure(stored, target, truth)[0] | {
                    f"{name}_nearest": fresh[name] for name in ("psnr", "brightness")
                }
                if count == self.hole_views:
                    alpha = render(stored.surface, target.resized(8 * width, 8 * height)).alpha
                    row["holes_percent"] = float(holes_percent(stored, target, alpha))
                rows.append(row | {"psnr_copy": float(psnr(photos[nearest[0]], truth))})
            yield mean_scores(rows)


if __name__ == "__main__":
    with exit_on_user_error():
        tyro.cli(Benchmark).run()
