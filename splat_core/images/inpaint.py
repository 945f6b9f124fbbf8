"""Filling the unknown parts of an image from the known."""

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor


def inpaint(
    values: Float[Tensor, "n channels height width"], known: Float[Tensor, "n 1 height width"]
) -> Float[Tensor, "n channels height width"]:
    """Push-pull: each gap takes the mean of the nearest scale that has data. Values where `known` is 0 are not read."""
    values = values.where(known > 0, 0)
    if max(values.shape[-2:]) == 1:
        return values
    window = [min(2, size) for size in values.shape[-2:]]
    total, weight = (F.avg_pool2d(part, window, ceil_mode=True) for part in (values * known, known))
    coarse = inpaint(total / weight.clamp(min=1e-12), (4 * weight).clamp(max=1))
    return F.interpolate(coarse, values.shape[-2:], mode="bilinear").lerp(values, known)
