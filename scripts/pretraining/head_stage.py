"""The second stage: with the depth network fixed, the head learns from renders of views that it was not given."""

import time
from dataclasses import dataclass, field
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from rosplat_ns.backbones.interface import PosedImages
from rosplat_ns.backbones.sweep.backbone import Geometry, SweepBackbone
from rosplat_ns.options import LossConfig, NormalizationConfig
from rosplat_ns.prediction import Prediction, finish
from rosplat_ns.training.loss import Target, rosplat_loss
from scripts.pretraining.captures import Shots, random_pass, select_views
from scripts.pretraining.optimizer import MuonAndAdam, learning_rate
from scripts.pretraining.pool import ExamplePool
from scripts.pretraining.random_scenes import Chance
from splat_core.render import render
from splat_core.view import View

TARGETS = 2
CLOSE_UP_ZOOM = 4
CLOSE_UP_WEIGHT = 0.3
HOLE_WEIGHT = 0.2


@dataclass(frozen=True)
class HeadStage:
    steps: int = 1500
    """0 skips the stage."""
    seconds: float = float("inf")
    """Ends the stage sooner, with its learning rate run down in time."""
    width: int = 160
    height: int = 120
    most_inputs: int = 10
    rate: float = 2e-3
    first_seed: int = 3_000_000
    normalization: NormalizationConfig = field(default_factory=NormalizationConfig)
    loss: LossConfig = field(default_factory=lambda: LossConfig(lpips_weight=0))
    beyond_paper: bool = True
    """Use the backdrop, and also score a 4x close-up of one target, for its colour and its holes."""


@dataclass
class Example:
    inputs: PosedImages
    targets: list[Target]
    close_up: Target
    geometry: Geometry | None = None
    """Found at the first use, and kept."""


def make_example(stage: HeadStage, seed: int) -> Example:
    chance = Chance(seed)
    caster, views = random_pass(chance, chance.randint(2, stage.most_inputs) + TARGETS, stage.width, stage.height)
    aimed = [views.pop(chance.randrange(1, len(views) - 1)) for _ in range(TARGETS)]
    inputs = Shots.of(caster, views).as_inputs(chance)
    *targets, close_up = (Target(view, caster.color(view)) for view in (*aimed, _close_up(chance, aimed[0])))
    return Example(inputs, targets, close_up)


def _close_up(chance: Chance, view: View) -> View:
    intrinsics = view.resized(view.width * CLOSE_UP_ZOOM, view.height * CLOSE_UP_ZOOM).intrinsics
    intrinsics[:2, 2] -= (CLOSE_UP_ZOOM - 1) * torch.tensor(
        [chance.random() * view.width, chance.random() * view.height]
    )
    return View(view.world_to_camera, intrinsics, view.width, view.height)


def train_heads(arms: list[tuple[SweepBackbone, HeadStage]], workers: int, device: torch.device) -> None:
    """The arms share one depth network and see the same examples. The first one's stage sets the data and length."""
    first, schedule = arms[0]
    pool = ExamplePool(partial(make_example, schedule), schedule.first_seed, workers, capacity=600, reuse=5)
    optimizers = [MuonAndAdam(backbone.head) for backbone, _ in arms]
    start, step, errors = time.monotonic(), 0, []
    while (progress := max(step / schedule.steps, (time.monotonic() - start) / schedule.seconds)) < 1:
        example = pool.draw()
        inputs = select_views(example.inputs, slice(None), device)
        *targets, close_up = (
            Target(one.view.to(device), one.image.to(device)) for one in (*example.targets, example.close_up)
        )
        with torch.no_grad():
            example.geometry = example.geometry or first.find_geometry(inputs)
        for (backbone, stage), optimizer in zip(arms, optimizers, strict=True):
            pixels = backbone.place_gaussians(example.geometry)
            prediction = finish(inputs, pixels, stage.normalization, backdrop=stage.beyond_paper)
            losses = rosplat_loss(prediction, targets, stage.loss)
            loss = losses.total + (_close_up_loss(prediction, close_up) if stage.beyond_paper else 0)
            optimizer.rate.fill_(learning_rate(stage.rate, step, progress))
            # As in a mean of PSNRs, an easy scene counts as much as a hard one.
            optimizer.step(loss / (losses.mse + 1e-3))
            errors.append(-10 * losses.mse.log10())
        step += 1
        if step % 100 == 0:
            scores = ", ".join(f"{score:.2f}" for score in torch.stack(errors).view(-1, len(arms)).mean(0).tolist())
            print(f"head {progress:.0%}: step {step}, {pool.made} scenes, PSNR {scores}", flush=True)
            errors.clear()
    pool.close()
    print(f"head: {step} steps on {pool.made} scenes", flush=True)


def _close_up_loss(prediction: Prediction, target: Target) -> Tensor:
    surface = render(prediction.surface, target.view)
    with torch.no_grad():
        behind = render(prediction.backdrop, target.view).color
        alpha = surface.alpha.permute(2, 0, 1)
        covered = F.avg_pool2d(alpha, 2 * CLOSE_UP_ZOOM + 1, 1, CLOSE_UP_ZOOM, count_include_pad=False)[0] > 0.8
    color = surface.color + (1 - surface.alpha) * behind
    holes = ((0.95 - surface.alpha[..., 0]).clamp(min=0) * covered).mean()
    return CLOSE_UP_WEIGHT * F.mse_loss(color, target.image) + HOLE_WEIGHT * holes
