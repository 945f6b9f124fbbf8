"""Scoring a backbone on scenes that it was not trained on."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

import torch
from rich.progress import track

from rosplat_ns.data.collection import Collection
from rosplat_ns.data.stream import UnsuitableSample, check_suitable

if TYPE_CHECKING:
    from rosplat_ns.model import RoSplatModel


@torch.no_grad()
def score_scenes(model: RoSplatModel, collection: Collection, names: Sequence[str]) -> dict[str, float]:
    """Means over all target images, and how many scenes were scored and how many could not be."""
    rows, skipped = [], 0
    for name in track(names, "Scoring held-out scenes", transient=True):
        try:
            samples = [check_suitable(sample) for sample in collection.evaluation_samples(name)]
        except UnsuitableSample as reason:
            print(f"Skipping {name}: {reason}")
            skipped += 1
            continue
        for sample in samples:
            gaussians = model.predict(sample.inputs)
            for view, truth in sample.targets:
                outputs = model.draw(gaussians, view.to(model.device))
                rows.append(model.get_image_metrics_and_images(outputs, {"pixels": truth.to(model.device)})[0])
    scores = {metric: [row[metric] for row in rows if metric in row] for metric in ("psnr", "ssim", "lpips")}
    means = {f"scenes_{metric}": fmean(values) for metric, values in scores.items() if values}
    return means | {"scenes_scored": len(names) - skipped, "scenes_skipped": skipped}
