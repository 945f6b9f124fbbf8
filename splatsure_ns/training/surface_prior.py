"""Where photos are far apart, many wrong shapes fit them all. This prefers solid surfaces that bend at colour edges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial import KDTree
from torch import Tensor

from splat_core.capture.pixels import Pixels
from splat_core.images.resampling import resize, size_of
from splat_core.render import Rendering, RenderOptions
from splat_core.view import View

_WIDE_SPACING = 0.2  # Between photos, over their distance to the scene: the prior has its full strength from here on.
_LEAST_STRENGTH = 0.1  # Any less is not worth its time.
_EDGE_SHARPNESS = 10.0
_IN_PHOTO, _OFF_PHOTO, _EMPTINESS = 0.3, 0.5, 0.1

Plane = Float[Tensor, "height width 1"]
Draw = Callable[[View, RenderOptions], Rendering]


def roughness(depth: Plane, colors: Float[Tensor, "height width 3"], weights: Plane) -> Float[Tensor, ""]:
    """The mean step in log depth between neighbouring pixels, forgiven where the colour steps too."""
    logs, total = depth.clamp_min(1e-3).log(), depth.new_zeros(())
    for axis, side in enumerate(depth.shape[:2]):
        both = weights.narrow(axis, 0, side - 1) * weights.narrow(axis, 1, side - 1)
        sameness = colors.diff(dim=axis).abs().mean(2, keepdim=True).mul(-_EDGE_SHARPNESS).exp()
        total = total + (logs.diff(dim=axis).abs() * (both * sameness).detach()).sum() / depth.numel()
    return total


@dataclass(frozen=True)
class SurfacePrior:
    spacing: float
    """The usual distance from a camera to its two nearest neighbours."""
    strength: float

    @staticmethod
    def for_capture(points: Float[Tensor, "n 3"], views: Sequence[View]) -> SurfacePrior | None:
        """None if the photos are close enough together to settle the shape themselves."""
        if len(views) < 2:
            return None
        eyes = torch.stack([view.position for view in views]).cpu()
        spacing = float(np.median(KDTree(eyes).query(eyes, min(3, len(eyes)))[0][:, 1:]))
        reach = torch.cdist(eyes, points[:: -(-len(points) // 1000)].cpu()).median().item()
        strength = min(1.0, spacing / max(_WIDE_SPACING * reach, 1e-12)) ** 2
        return SurfacePrior(spacing, strength) if strength >= _LEAST_STRENGTH else None

    def in_photo(self, rendering: Rendering, photo: Pixels) -> Float[Tensor, ""]:
        assert rendering.depth is not None
        depth, alpha = (
            resize(plane, size_of(photo.rgb), "area") for plane in (rendering.depth, rendering.alpha.detach())
        )
        weights = alpha if photo.mask is None else alpha * photo.mask[..., None]
        return self.strength * _IN_PHOTO * roughness(depth, photo.rgb / 255, weights)

    def off_photo(self, draw: Draw, view: View, options: RenderOptions, opaque: bool) -> Float[Tensor, ""]:
        """From a random place near the view, where floaters and gaps show that line up with every photo."""
        pose = view.world_to_camera.detach().clone()
        pose[:3, 3] += self.spacing * torch.randn(3, device=pose.device)
        nearby = replace(view, world_to_camera=pose).resized(-(-view.width // 2), -(-view.height // 2))
        rendering = draw(nearby, replace(options, depth=True))
        assert rendering.depth is not None
        loss = _OFF_PHOTO * roughness(rendering.depth, rendering.color, rendering.alpha)
        return self.strength * (loss + _EMPTINESS * (1 - rendering.alpha).mean() if opaque else loss)
