"""How well each depth hypothesis agrees with the partner views."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from rosplat_ns.backbones.sweep.layers import box_blur
from rosplat_ns.backbones.sweep.rig import Rig
from splat_core.geometry.cameras import image_grid, land, sample

GROUPS = 4
CUES = GROUPS + 5
UNSEEN_COST = 0.5


@dataclass(frozen=True)
class Level:
    """All views at one resolution."""

    stride: int
    context: Float[Tensor, "views channels height width"]
    descriptors: Float[Tensor, "views descriptor height width"]
    colors: Float[Tensor, "views 4 height width"]
    """RGB, then the local contrast of the brightness, which survives a change of exposure."""
    valid: Float[Tensor, "views 1 height width"]

    @staticmethod
    def of(stride: int, context: Tensor, descriptors: Tensor, images: Tensor, valid: Tensor) -> "Level":
        descriptors = descriptors.float().contiguous()
        descriptors = descriptors * (descriptors.square().sum(1, keepdim=True) / GROUPS + 1e-6).rsqrt()
        rgb = F.avg_pool2d(images, stride)
        gray = rgb.mean(1, keepdim=True)
        detail = gray - box_blur(gray, 2)
        contrast = detail * (box_blur(detail.square(), 2) + 0.01**2).rsqrt()
        return Level(stride, context, descriptors, torch.cat([rgb, contrast], dim=1), F.avg_pool2d(valid, stride))


class Matcher(nn.Module):
    """Averages the partners' evidence, with a learned weight for each partner, pixel and hypothesis."""

    def __init__(self) -> None:
        super().__init__()
        last = nn.Linear(16, CUES)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.gate = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), last)

    def forward(
        self, level: Level, rig: Rig, views: slice, hypotheses: Float[Tensor, "n k h w"], estimate: Tensor
    ) -> tuple[Float[Tensor, "n cues k h w"], Float[Tensor, "n k h w"]]:
        """Cues for a network, and a plain photometric cost.

        `estimate` holds every view's current nearness and confidence. The first hypothesis is the current one.
        """
        if hypotheses.is_cuda:
            return self._match(level, rig, views, hypotheses, estimate)
        # One view at a time: a CPU is slow to allocate anything larger.
        singles = enumerate(hypotheses.split(1), views.start)
        cues, costs = zip(*(self._match(level, rig, slice(n, n + 1), one, estimate) for n, one in singles), strict=True)
        return torch.cat(cues), torch.cat(costs)

    def _match(
        self, level: Level, rig: Rig, views: slice, hypotheses: Tensor, estimate: Tensor
    ) -> tuple[Tensor, Tensor]:
        count, depths, height, width = hypotheses.shape
        partners = rig.partners[views].flatten()
        pairs = (count, len(partners) // count, -1, depths, height * width)
        with torch.no_grad(), torch.autocast(hypotheses.device.type, enabled=False):
            nearness = hypotheses.reshape(count, 1, 1, depths, -1)
            turn, shift = rig.transfers[views].split(3, dim=-1)
            at_infinity = turn @ image_grid(height, width, hypotheses.device)
            projected = torch.addcmul(at_infinity[:, :, :, None], shift[..., None], nearness)
            where, inside = land(projected.flatten(3))
            where = where.view(len(partners), depths, -1, 2)
            maps = (level.valid, level.colors, estimate)
            theirs = sample(torch.cat([one[partners] for one in maps], dim=1), where).view(pairs)
            usable = theirs[:, :, :1] * inside.view(pairs) * rig.usable[views][..., None, None, None]
            difference = (theirs[:, :, 1:5] - level.colors[views].view(count, 1, 4, 1, -1)).abs_()
            color_cost = (difference[:, :, :3].sum(2, keepdim=True) * 3).clamp_(max=1.5)
            contrast_cost = difference[:, :, 3:].clamp(max=2) * 0.7
            tolerance = (rig.pixel[partners] * level.stride).view(count, -1, 1, 1, 1)
            gap = (theirs[:, :, 5:6] - nearness / projected[:, :, 2:].clamp(min=1e-6)) / tolerance
            agrees, hidden_by = theirs[:, :, 6:] / (1 + gap.square()), theirs[:, :, 6:] * gap / (gap.abs() + 2)
            unoccluded = 1 - 3 * hidden_by[:, :, :, :1].clamp(min=0)

        products = sample(level.descriptors.index_select(0, partners), where).view(pairs)
        products *= level.descriptors[views].view(count, 1, -1, 1, height * width)
        similarity = products.unflatten(2, (GROUPS, -1)).sum(3)
        cues = torch.cat([similarity, color_cost, contrast_cost, agrees, hidden_by], dim=2)
        gate = self.gate(rig.pair_cues[views]).float()[..., None, None]
        weight = ((cues * gate[:, :, 1:]).sum(2, keepdim=True) + gate[:, :, :1] + unoccluded).sigmoid() * usable
        total = weight.sum(1)
        mean = (cues * weight).sum(1) / (total + 0.05)
        evidence = total / (total + 0.05)
        cost = mean[:, GROUPS : GROUPS + 2].mean(1) + UNSEEN_COST * (1 - evidence[:, 0])
        return torch.cat([mean, total / 2], dim=1).unflatten(3, (height, width)), cost.view(hypotheses.shape)
