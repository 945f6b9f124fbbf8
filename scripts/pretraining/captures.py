"""Generated captures with their true depth."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from rosplat_ns.backbones.interface import PosedImages
from rosplat_ns.inputs.images import pose_images
from scripts.pretraining.random_scenes import Chance, develop, random_scene, random_views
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

    def as_inputs(self, chance: Chance) -> PosedImages:
        """With the faults of real photos and estimated poses."""
        photos, views = develop(chance, self.pixels / 255), [misjudged(chance, view) for view in self.views]
        size = views[0].width, views[0].height
        return pose_images(list(photos.permute(0, 2, 3, 1)), views, self.depth_range(chance), size)


def random_pass(chance: Chance, count: int, width: int, height: int) -> tuple[RayCaster, list[View]]:
    """A scene and views of it, with neighbours from 2 to 36 degrees apart."""
    step = chance.uniform(6, 36) if chance.random() < 0.5 else chance.scale(2, 20)
    views = random_views(chance, count, width, height, min(step * count, 360))
    return RayCaster(random_scene(chance, views)), views


def select_views(inputs: PosedImages, chosen: Tensor | slice, device: torch.device) -> PosedImages:
    parts = (inputs.images, inputs.world_to_camera, inputs.intrinsics, inputs.depth_range)
    return PosedImages(*(part[chosen].to(device) for part in parts))


def misjudged(chance: Chance, view: View) -> View:
    """With the fraction of a pixel by which estimated poses are off."""
    shift = torch.tensor([[chance.gauss(0, 0.1)], [chance.gauss(0, 0.1)]])
    return View(view.world_to_camera, view.intrinsics + F.pad(shift, (2, 0, 0, 1)), view.width, view.height)
