"""Generated captures with their true depth."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from splat_core.scenes.random_scenes import Chance, random_scene, random_views
from splat_core.scenes.raycast import RayCaster
from splat_core.view import View


@dataclass(frozen=True)
class Shots:
    views: list[View]
    pixels: UInt8[Tensor, "views 3 height width"]
    depth: Float[Tensor, "views height width"]

    @staticmethod
    def of(caster: RayCaster, views: list[View]) -> "Shots":
        colors = torch.stack([caster.color(view).permute(2, 0, 1) for view in views])
        return Shots(views, (colors * 255).round().byte(), torch.stack([caster.depth(view) for view in views]))

    def depth_range(self, chance: Chance) -> Float[Tensor, "views 2"]:
        """As loose, and now and then as wrong, as ranges from sparse points are."""
        limits = self.depth[:, ::4, ::4].flatten(1).quantile(self.depth.new_tensor([0.02, 0.98]), dim=1).T
        near, far = chance.scale(0.45, 1.0), chance.scale(1.3, 6)
        return limits * limits.new_tensor([[near * chance.scale(0.9, 1.1), far] for _ in self.views])


def random_shots(chance: Chance, count: int, width: int, height: int) -> Shots:
    """Neighbouring views are from 2 to 40 degrees apart."""
    step = chance.uniform(6, 40) if chance.random() < 0.5 else chance.scale(2, 20)
    views = random_views(chance, count, width, height, min(step * count, 360))
    return Shots.of(RayCaster(random_scene(chance, views)), views)


def misjudged(chance: Chance, view: View) -> View:
    """With the fraction of a pixel by which estimated poses are off."""
    shift = torch.tensor([[chance.gauss(0, 0.1)], [chance.gauss(0, 0.1)]])
    return View(view.world_to_camera, view.intrinsics + F.pad(shift, (2, 0, 0, 1)), view.width, view.height)
