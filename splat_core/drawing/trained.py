"""Drawing a trained scene at any size, and from any place, as training saw it.

The renderer widens each Gaussian by a share of a pixel, and training counts on that. In larger pixels the same
share fattens every edge, so such views are drawn at the trained size and shrunk.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.capture.placement import seen_depth
from splat_core.drawing.exposure import FreeExposure
from splat_core.drawing.shown import Picture, ShownScene
from splat_core.images.resampling import resize
from splat_core.view import View

_MOST_SAMPLES = 4  # Along a pixel's side.
_MOST_PIXELS = 2**24
_DEPTH_PROBES = 2000


def probes_of(means: Float[Tensor, "n 3"]) -> Float[Tensor, "few 3"]:
    """Enough of the centres to tell how far away the scene is."""
    return means.detach()[:: 1 + len(means) // _DEPTH_PROBES]


def trained_range_of(means: Float[Tensor, "n 3"], views: Sequence[View], scale: int) -> Float[Tensor, "3"]:
    """The shortest and longest focal length of the training renders, and the farthest that they stood."""
    focals = [scale * view.intrinsics[0, 0].item() for view in views]
    depths = [depth for view in views if (depth := seen_depth([view], probes_of(means)))]
    return means.new_tensor([min(focals), max(focals), max(depths, default=torch.inf)])


@dataclass(frozen=True)
class TrainedScene(ShownScene):
    trained_range: Float[Tensor, "3"] | Float[Tensor, "0"]
    """From `trained_range_of`. Empty for a scene that has not been trained at its output size."""
    exposure: FreeExposure

    @torch.no_grad()
    def draw(self, view: View) -> Picture:
        coarseness = self._coarseness(view)
        room = int((_MOST_PIXELS / (view.width * view.height)) ** 0.5)
        samples = max(1, min(round(coarseness), _MOST_SAMPLES, room))
        options = replace(self.options, dilation=self.options.dilation * (samples / coarseness) ** 2)
        over_black = ShownScene(self.gaussians, options, torch.zeros_like(self.background))
        size = view.width, view.height
        picture = over_black.draw(view.resized(samples * view.width, samples * view.height))
        alpha, summed_depth = (resize(layer, size, "area") for layer in (picture.alpha, picture.alpha * picture.depth))
        rgb = picture.rgb
        if (exposure := self.exposure.at(view)) is not None:
            gain, offset = exposure
            rgb = rgb * (1 + gain) + picture.alpha * offset
        rgb = resize(rgb + (1 - picture.alpha) * self.background, size).clamp(0, 1)
        return Picture(rgb, alpha, summed_depth / alpha.clamp_min(1e-10))

    def _coarseness(self, view: View) -> float:
        """How many times wider this view's pixels are, on the scene, than those of training."""
        if not len(self.trained_range):
            return 1.0
        shortest, longest, farthest = self.trained_range.tolist()
        focal, depth = view.intrinsics[0, 0].item(), seen_depth([view], probes_of(self.gaussians.means)) or 0.0
        return min(max(focal, shortest), longest) / focal * max(1.0, depth / farthest)


def as_trained(plain: ShownScene, trained_range: Float[Tensor, " few"], exposure: FreeExposure) -> ShownScene:
    """Unchanged if training has noted neither."""
    if not (len(trained_range) or len(exposure.settings)):
        return plain
    return TrainedScene(plain.gaussians, plain.options, plain.background, trained_range, exposure)
