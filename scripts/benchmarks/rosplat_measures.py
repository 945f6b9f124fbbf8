"""What the RoSplat benchmarks measure in a render, and how they show it."""

from collections.abc import Iterable
from pathlib import Path

import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from rosplat_ns.modules.settling import PredictedScene
from splat_core.files.atomic import atomic_write
from splat_core.images.resampling import resize, size_of
from splat_core.photometric.metrics import psnr, ssim
from splat_core.render import render
from splat_core.view import View

OPAQUE = 0.9


@torch.no_grad()
def measure(prediction: PredictedScene, view: View, truth: Float[Tensor, "h w 3"]) -> tuple[dict[str, float], Tensor]:
    """The scores and the render. `view` is at the inputs' size, and `truth` is that or a whole multiple.

    Brightness and holes leave the backdrop out. Brightness is the render's over the truth's, where accumulation is
    over a half.
    """
    height, width = truth.shape[:2]
    large = view.resized(width, height)
    surface = render(prediction.surface, large)
    color = (render(prediction.gaussians, large) if len(prediction.backdrop) else surface).color.clamp(0, 1)
    covered = surface.alpha[..., 0] > 0.5
    scores = {
        "psnr": psnr(color, truth),
        "ssim": ssim(color, truth),
        "brightness": surface.color.clamp(0, 1)[covered].mean() / truth[covered].mean(),
        "gaussians": torch.tensor(len(prediction.surface)),
    }
    if width > view.width:
        scores["holes_percent"] = holes_percent(prediction, view, surface.alpha)
        enlarged = resize(render(prediction.gaussians, view).color, (width, height), "sharp-bicubic")
        scores["psnr_enlarged"] = psnr(enlarged.clamp(0, 1), truth)
    return {name: float(value) for name, value in scores.items()}, color


def holes_percent(prediction: PredictedScene, view: View, large_alpha: Float[Tensor, "h w 1"]) -> Float[Tensor, ""]:
    """Pixels whose accumulation, with no backdrop, is 0.9 or more at the view's size and less in the larger render."""
    solid = resize(render(prediction.surface, view).alpha, size_of(large_alpha), "nearest") >= OPAQUE
    return 100 * (solid & (large_alpha < OPAQUE)).float().mean()


def mean_scores(rows: list[dict[str, float]]) -> dict[str, float]:
    return {name: sum(row[name] for row in rows) / len(rows) for name in rows[0]}


def markdown_table(rows: list[dict]) -> str:
    def cell(name: str, value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:.{ {'gaussians': 0, 'ssim': 3, 'aligned_ssim': 3, 'lpips': 3, 'brightness': 3}.get(name, 2) }f}"

    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([cell(name, row.get(name, "")) for name in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def label_doublings(axes: Axes, values: Iterable[int]) -> None:
    """A logarithmic x axis, with a tick at each value."""
    ticks = sorted(set(values))
    axes.set_xscale("log")
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.minorticks_off()


def save_plot(figure: Figure, path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=80)
