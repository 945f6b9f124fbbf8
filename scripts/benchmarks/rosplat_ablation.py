"""The paper's ablation on generated scenes. Run as `python -m scripts.benchmarks.rosplat_ablation`."""

import random
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch
import tyro
from matplotlib.figure import Figure

from rosplat_ns.backbones.sweep import SweepBackbone, load_sweep
from rosplat_ns.options import LossConfig, NormalizationConfig
from rosplat_ns.prediction import finish
from scripts.benchmarks.rosplat_measures import label_doublings, markdown_table, mean_scores, measure, save_plot
from scripts.pretraining.captures import Shots, select_views
from scripts.pretraining.head_stage import HeadStage, train_heads
from scripts.pretraining.random_scenes import Chance, random_scene, random_views
from splat_core.errors import exit_on_user_error
from splat_core.files.atomic import atomic_write
from splat_core.photometric.perceptual import lpips_distances
from splat_core.scenes.raycast import RayCaster

Arm = tuple[SweepBackbone, HeadStage]
PATH_VIEWS = 50
TARGETS = (17, 31)
ARC_DEGREES = 50


@dataclass(frozen=True)
class Ablation:
    """Every arm has the shipped depth network, fixed. `neither`, `normalization` and `both` train a fresh head that
    way, on the same examples of 2 to 6 views, over black. `shipped` is the default weights and mode,
    feed-forward like the others: it is not trained here."""

    output: Path = Path("outputs/rosplat-ablation")
    """A folder for table.md and plots.png."""
    steps: int = 200
    scenes: int = 2
    """Test scenes, which no training has seen. Each has two fixed targets that are never inputs."""
    views: tuple[int, ...] = (2, 4, 8, 16, 24, 48)
    zooms: tuple[int, ...] = (2, 4, 8)
    zoom_views: int = 8
    """The number of input views, one of `views`, at which the larger renders are made."""
    width: int = 128
    height: int = 96
    lpips_weight: float = 0.0
    """β in training (paper: 0.05)."""
    lpips_crop: int = 128
    """LPIPS is scored on a central crop of at most this size. 0 leaves it out."""
    workers: int = 0
    """Processes that generate training scenes."""

    def run(self) -> None:
        torch.manual_seed(0)
        random.seed(0)
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        arms = self._train(device)
        scores = defaultdict(list)
        for seed in range(self.scenes):
            for key, row in self._score(arms, Chance(seed), device):
                scores[key].append(row)
        rows = [
            {"arm": arm, "views": views, "zoom": zoom} | mean_scores(found)
            for (zoom, views, arm), found in sorted(scores.items(), key=lambda item: item[0][:2])
        ]
        print(table := markdown_table(rows))
        with atomic_write(self.output / "table.md") as file:
            file.write(f"{table}\n".encode())
        save_plot(self._plot(rows), self.output / "plots.png")

    def _train(self, device: torch.device) -> dict[str, Arm]:
        shipped, arms = load_sweep().to(device), {}
        for name, normalization, surface_weight in (
            ("neither", NormalizationConfig("off"), 0.0),
            ("normalization", NormalizationConfig("coverage"), 0.0),
            ("both", NormalizationConfig("coverage"), LossConfig.surface_weight),
        ):
            torch.manual_seed(0)
            backbone = SweepBackbone().to(device)
            backbone.depth = shipped.depth
            arms[name] = (
                backbone,
                HeadStage(
                    steps=self.steps,
                    width=self.width,
                    height=self.height,
                    most_inputs=6,
                    normalization=normalization,
                    loss=LossConfig(surface_weight, self.lpips_weight, surface_mask=False),
                    beyond_paper=False,
                ),
            )
        train_heads(list(arms.values()), self.workers, device)
        return arms | {"shipped": (shipped, HeadStage())}

    @torch.no_grad()
    def _score(self, arms: dict[str, Arm], chance: Chance, device: torch.device) -> list[tuple[tuple, dict]]:
        path = random_views(chance, PATH_VIEWS, self.width, self.height, ARC_DEGREES)
        caster = RayCaster(random_scene(chance, path))
        targets = [path[number].to(device) for number in TARGETS]
        truths = {
            zoom: [caster.color(view.resized(self.width * zoom, self.height * zoom)).to(device) for view in targets]
            for zoom in (1, *self.zooms)
        }
        everything = Shots.of(caster, [view for n, view in enumerate(path) if n not in TARGETS]).as_inputs(chance)
        results = []
        for count in self.views:
            chosen = ((torch.arange(count) + 0.5) * len(everything.images) / count).long()
            inputs = select_views(everything, chosen, device)
            start = _now(device)
            geometry = arms["shipped"][0].find_geometry(inputs)
            shared_seconds = _now(device) - start
            for name, (backbone, stage) in arms.items():
                start = _now(device)
                pixels = backbone.place_gaussians(geometry)
                prediction = finish(inputs, pixels, stage.normalization, backdrop=stage.beyond_paper)
                seconds = shared_seconds + _now(device) - start
                for zoom in truths if count == self.zoom_views else (1,):
                    for view, truth in zip(targets, truths[zoom], strict=True):
                        row, color = measure(prediction, view, truth)
                        if self.lpips_crop:
                            row["lpips"] = float(lpips_distances(self._centre(color)[None], self._centre(truth)[None]))
                        results.append(((zoom, count, name), row | {"seconds": seconds}))
        return results

    def _centre(self, image: torch.Tensor) -> torch.Tensor:
        top, left = (max(0, side - self.lpips_crop) // 2 for side in image.shape[:2])
        return image[top : top + self.lpips_crop, left : left + self.lpips_crop]

    def _plot(self, rows: list[dict]) -> Figure:
        figure = Figure(figsize=(12, 6.5), layout="constrained")
        by_views = [row for row in rows if row["zoom"] == 1]
        by_zoom = [row for row in rows if row["views"] == self.zoom_views]
        panels = [("views", name, by_views) for name in ("psnr", "brightness", "gaussians")]
        panels += [("zoom", name, by_zoom) for name in ("psnr", "brightness", "holes_percent")]
        for axes, (x, y, shown) in zip(figure.subplots(2, 3).flat, panels, strict=True):
            for arm in dict.fromkeys(row["arm"] for row in shown):
                points = [(row[x], row.get(y, 0.0)) for row in shown if row["arm"] == arm]
                axes.plot(*zip(*points, strict=True), marker="o", label=arm)
            axes.set(xlabel="input views" if x == "views" else "render size", ylabel=y)
            label_doublings(axes, [row[x] for row in shown])
        figure.axes[0].legend()
        return figure


def _now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


if __name__ == "__main__":
    with exit_on_user_error():
        tyro.cli(Ablation).run()
