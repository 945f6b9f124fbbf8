"""One step's gradients from a batch of samples, on one process or several. It needs no nerfstudio."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from rosplat_ns.backbones.interface import Backbone
from rosplat_ns.data.sample import Sample
from rosplat_ns.options import LossConfig, NormalizationConfig
from rosplat_ns.prediction import finish
from rosplat_ns.training.loss import Losses, Target, rosplat_loss
from splat_core.errors import UserError


class SampleLoss(nn.Module):
    """What DDP wraps. Its parameters are the backbone's; returning the loss lets DDP see which of them go unused."""

    def __init__(
        self, backbone: Backbone, normalization: NormalizationConfig, loss: LossConfig, backdrop: bool | None
    ) -> None:
        super().__init__()
        self.backbone, self.normalization, self.loss, self.backdrop = backbone, normalization, loss, backdrop

    def forward(self, sample: Sample, background: Float[Tensor, "3"]) -> Float[Tensor, "3"]:
        """The fields of `Losses`."""
        pixels = self.backbone(sample.inputs)
        # Such pixels would drop out of the loss unnoticed, and a CPU's `grid_sample` crashes going backward on them.
        if pixels.depth.isnan().any():
            raise UserError("Training diverged: the predicted depth is NaN. Lower --optimizers.backbone.optimizer.lr.")
        prediction = finish(sample.inputs, pixels, self.normalization, self.backbone.trained_overlap, self.backdrop)
        targets = [Target(view, truth.over(background), truth.mask) for view, truth in sample.targets]
        losses = rosplat_loss(prediction, targets, self.loss, background, torch.Generator().manual_seed(sample.seed))
        return torch.stack([losses.render, losses.surface, losses.mse])


def batch_losses(
    module: SampleLoss | DistributedDataParallel,
    samples: Sequence[Sample],
    background: Float[Tensor, "3"],
    scaler: torch.amp.GradScaler,
) -> Losses:
    """The means over a batch. The caller's backward pass completes their gradient, and exchanges it between processes.

    All but the last sample go backward at once, so that a batch needs no more memory than one sample.
    """
    done = torch.zeros(3, device=background.device)
    for sample in samples[:-1]:
        with module.no_sync() if isinstance(module, DistributedDataParallel) else nullcontext():
            share = module(sample, background) / len(samples)
            with torch.autocast(background.device.type, enabled=False):
                scaler.scale(Losses(*share).total).backward()
        done += share.detach()
    return Losses(*(done + module(samples[-1], background) / len(samples)))
