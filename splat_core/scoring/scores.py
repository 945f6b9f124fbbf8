"""PSNR, SSIM and LPIPS of one held-out view. ns-eval, `hires-splat score` and the benchmarks all come here."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from jaxtyping import Bool
from torch import Tensor

from splat_core.capture.pixels import Pixels
from splat_core.device.memory import on_cpu_if_need_be
from splat_core.drawing.shown import ShownScene
from splat_core.errors import UserError
from splat_core.photometric.metrics import Image, psnr, ssim
from splat_core.photometric.perceptual import MIN_SIDE, load_lpips, lpips_distances
from splat_core.scoring.alignment import raw_and_aligned
from splat_core.view import View

ALIGNED = "aligned_"
"""Begins the names of the aligned scores."""


@dataclass(frozen=True)
class ScoredView:
    scores: dict[str, float]
    truth: Image
    raw: Image
    aligned: Image

    def pictures(self) -> dict[str, Image]:
        return {"truth": self.truth, "raw": self.raw, "aligned": self.aligned}


def score_view(scene: ShownScene, view: View, photo: Pixels, with_lpips: bool) -> ScoredView:
    truth = photo.over(scene.background)
    raw, aligned = raw_and_aligned(scene, view, truth, photo.mask)
    return ScoredView(image_scores({"": raw, ALIGNED: aligned}, truth, photo.mask, with_lpips), truth, raw, aligned)


@torch.no_grad()
def image_scores(
    images: Mapping[str, Image], truth: Image, mask: Bool[Tensor, "height width"] | None, with_lpips: bool
) -> dict[str, float]:
    """Each image's key begins the names of its scores. Masked pixels do not count."""
    shown = [image if mask is None else torch.where(mask[..., None], image, truth) for image in images.values()]
    metrics = {
        "psnr": [psnr(image, truth, mask) for image in shown],
        "ssim": [ssim(image, truth, mask) for image in shown],
    }
    if with_lpips and min(truth.shape[:2]) >= MIN_SIDE:

        def lpips_on(device: torch.device) -> list[Tensor]:
            return list(lpips_distances(torch.stack(shown).to(device), truth[None].to(device)))

        metrics["lpips"] = on_cpu_if_need_be(lpips_on, truth.device, "this view's LPIPS")
    return {
        prefix + name: values[place].item() for place, prefix in enumerate(images) for name, values in metrics.items()
    }


def can_load_lpips(device: torch.device) -> bool:
    """Offline, the other metrics are still worth having."""
    try:
        load_lpips(device)
    except UserError as error:
        print(f"The results leave LPIPS out. {error}")
        return False
    return True
