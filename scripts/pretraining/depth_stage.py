"""The first stage: the depth network learns from the ray-caster's depth."""

import time
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from rosplat_ns.backbones.sweep.depth import PLANES, DepthNetwork, DepthOutput
from rosplat_ns.backbones.sweep.rig import Rig
from scripts.pretraining.captures import Shots, misjudged, random_pass
from scripts.pretraining.optimizer import MuonAndAdam, learning_rate
from scripts.pretraining.pool import ExamplePool
from scripts.pretraining.random_scenes import Chance, develop
from splat_core.geometry.cameras import CameraBatch

VIEWS = 6
GROUPINGS = ((6,), (6,), (6,), (2, 4), (3, 3))
STAGE_WEIGHTS = (0.3, 0.4, 0.6, 1.0)


@dataclass(frozen=True)
class DepthStage:
    seconds: float = 250
    """0 skips the stage."""
    scenes_per_step: int = 2
    width: int = 256
    height: int = 192
    rate: float = 1.5e-3
    first_seed: int = 1_000_000
    cuda_graph: bool = True
    """On CUDA, record the step once and replay it, which saves launching thousands of small kernels."""


@dataclass(frozen=True)
class Example:
    shots: Shots
    rigs: list[tuple[Rig, Float[Tensor, " views"]]]
    """Ways to split the views into captures, each with its views' near depths."""


def make_example(stage: DepthStage, seed: int) -> Example:
    chance = Chance(seed)
    shots = Shots.of(*random_pass(chance, VIEWS, stage.width, stage.height))
    rigs = []
    for grouping in GROUPINGS:
        cameras = CameraBatch.of([misjudged(chance, view) for view in shots.views])
        depth_range = shots.depth_range(chance)
        parts = [
            Rig.of(cameras[group], depth_range[group], stage.width) for group in torch.arange(VIEWS).split(grouping)
        ]
        rigs.append((Rig.cat(parts), depth_range[:, 0].clone()))
    return Example(shots, rigs)


def train_depth(network: DepthNetwork, stage: DepthStage, workers: int, device: torch.device) -> None:
    pool = ExamplePool(partial(make_example, stage), stage.first_seed, workers, capacity=4000, reuse=3)
    optimizer, chance = MuonAndAdam(network), Chance(stage.first_seed)

    def learn(images: Tensor, nearness: Tensor, *rig_fields: Tensor) -> Tensor:
        rig = Rig(*rig_fields)
        with torch.autocast(device.type, torch.bfloat16, cache_enabled=False):
            output = network(images, torch.ones_like(nearness), rig)
        loss, wrong = depth_loss(output, nearness, rig)
        optimizer.step(loss)
        return wrong

    def draw() -> list[Tensor]:
        return _batch([pool.draw() for _ in range(stage.scenes_per_step)], chance, device)

    run = _recorded(learn, draw()) if stage.cuda_graph and device.type == "cuda" else learn
    start, step, errors = time.monotonic(), 0, []
    while (progress := (time.monotonic() - start) / stage.seconds) < 1:
        optimizer.rate.fill_(learning_rate(stage.rate, step, progress))
        errors.append(run(*draw()))
        step += 1
        if step % 250 == 0:
            shares = ", ".join(f"{share:.1%}" for share in torch.stack(errors).mean(0).tolist())
            print(
                f"depth {progress:.0%}: step {step}, {pool.made} scenes, over 2% wrong by stage: {shares}", flush=True
            )
            errors.clear()
    pool.close()
    print(f"depth: {step} steps on {pool.made} scenes", flush=True)


def _recorded(function: Callable[..., Tensor], inputs: list[Tensor]) -> Callable[..., Tensor]:
    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        for _ in range(3):
            function(*inputs)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = function(*inputs)

    def replay(*fresh: Tensor) -> Tensor:
        for recorded, values in zip(inputs, fresh, strict=True):
            recorded.copy_(values)
        graph.replay()
        return output.clone()

    return replay


def _batch(examples: list[Example], chance: Chance, device: torch.device) -> list[Tensor]:
    """Images, true nearness, and the fields of a `Rig`."""

    def send(values: Tensor) -> Tensor:
        return values.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else values

    rigs, nears = zip(*(chance.choice(example.rigs) for example in examples), strict=True)
    photos = [send(example.shots.pixels).roll(chance.randrange(3), 1) / 255 for example in examples]
    images = torch.cat([develop(chance, one ** chance.scale(0.6, 1.2)) for one in photos])
    depth = torch.cat([send(example.shots.depth) for example in examples])
    rig, nearness = Rig.cat(rigs), (send(torch.cat(nears))[:, None, None] / depth)[:, None]
    if chance.random() < 0.5:
        signs = torch.tensor([-1.0, 1, 1, 1])
        rig = replace(rig, transfers=rig.transfers * signs * signs[:3, None])
        images, nearness = images.flip(-1), nearness.flip(-1)
    return [images, nearness, *(send(getattr(rig, field.name)) for field in fields(Rig))]


def depth_loss(output: DepthOutput, nearness: Float[Tensor, "views 1 height width"], rig: Rig) -> tuple[Tensor, Tensor]:
    """The loss, and each stage's share of pixels that are more than 2% wrong."""
    pixel, farthest = rig.pixel[:, None, None, None], rig.farthest[:, None, None, None]
    # Each cell's target is the spread of its pixels over the planes.
    place = F.pixel_unshuffle(((nearness - farthest) / (1 - farthest)).clamp(0, 0.9999)[..., 1::2, 1::2], 4) * (
        PLANES - 1
    )
    log_chances = torch.stack([logits.log_softmax(1) for logits in output.plane_logits]).sum(0)
    loss = -0.3 * log_chances.gather(1, place.long()).lerp(log_chances.gather(1, place.long() + 1), place.frac()).mean()
    wrong = []
    for weight, estimate in zip(STAGE_WEIGHTS, output.estimates, strict=True):
        truth = F.interpolate(nearness, estimate.shape[-2:], mode="bilinear")
        error = (estimate[:, :1] - truth) / pixel
        roughness = sum((error.diff(dim=dim).abs() + 0.02).sqrt().mean() for dim in (2, 3))
        relative = (estimate[:, :1].detach() / truth).log().abs()
        confidence, deserved = estimate[:, 1:].clamp(1e-4, 1 - 1e-4), 1 / (1 + relative / 0.02)
        doubt = -(1 - confidence).log().lerp(confidence.log(), deserved).mean()
        loss = loss + weight * ((error.abs() + 0.1).sqrt().mean() + 0.3 * roughness + 0.5 * doubt)
        wrong.append((relative > 0.02).float().mean())
    return loss, torch.stack(wrong)
