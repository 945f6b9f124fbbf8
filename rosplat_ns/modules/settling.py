"""From what the views predict to one scene that the photos bear out. Not in the paper.

The sky is sent away, the views' copies of each surface are merged, and a short fit to the photos does the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from jaxtyping import Float, Int
from torch import Tensor

from rosplat_ns.backbones.interface import PosedImages
from rosplat_ns.inputs.images import resized, working_size
from rosplat_ns.modules.backdrop import DOME_POINTS, make_backdrop
from rosplat_ns.modules.overlap import Maps
from rosplat_ns.modules.photo_fit import GENTLE, STRICT, GapPenalty, Photo, fitted
from rosplat_ns.modules.sky import Mask, find_sky, moved_away, sky_distance, sky_in_full
from splat_core.gaussians import Gaussians
from splat_core.geometry.merging import distances_to_nearest, pooled
from splat_core.images.resampling import resize_planes

SKETCH_PIXELS = 4800
"""Enough to find the sky and to make the backdrop."""
SURFACE_SPAN, BACKDROP_SPAN = 2.0, 3.0
"""The side of a merging cell, in standard deviations. On the surface that is a little over a pixel."""
LEAST_CLEARANCE = 0.8
"""Of the nearest depth that any view expects. Any closer to a camera is where the photographer walked."""
FAINT = 0.02
WORK_PER_PIXEL = 15
"""Gaussians times steps, for each input pixel: a little over half of what the `sweep` backbone spends on it."""
STEPS_AT_A_MEGAPIXEL = 200
MOST_PASSES = 6


@dataclass(frozen=True)
class PredictedScene:
    surface: Gaussians
    """What the input views saw."""
    backdrop: Gaussians
    """Colour for the places that no input saw. It may be empty, and has no gradient."""

    @cached_property
    def gaussians(self) -> Gaussians:
        """The finished scene: `surface`, then `backdrop`."""
        return Gaussians.cat([self.surface, self.backdrop])


@dataclass(frozen=True)
class Effort:
    steps: int
    gaussians: int
    gaps: GapPenalty = STRICT
    nearest_first: bool = False
    """Whether the scene is for one target, and the photos are in the order of their nearness to it."""

    @staticmethod
    def suited_to(input_pixels: int, photos: int) -> Effort:
        """The fit costs a fixed share of the prediction, and more of that goes to steps and to detail alike."""
        steps = min(MOST_PASSES * photos, math.ceil(STEPS_AT_A_MEGAPIXEL * math.sqrt(input_pixels / 1e6)))
        return Effort(steps, WORK_PER_PIXEL * input_pixels // steps)

    @staticmethod
    def for_whole_capture(input_pixels: int, photos: int) -> Effort:
        return replace(Effort.suited_to(input_pixels, photos), gaps=GENTLE)

    def visits(self, photos: int) -> list[int]:
        """The photo of each step, the same in every run: shuffled passes, unless there is a target."""
        if self.nearest_first:
            # The nth nearest gets 1/n as many steps as the nearest, so that further photos cannot outvote it.
            intervals = torch.arange(1, photos + 1)
            times = intervals[:, None] * (torch.arange(self.steps) + 0.5)
            return (times.flatten().argsort(stable=True)[: self.steps] // self.steps).flip(0).tolist()
        generator = torch.Generator().manual_seed(0)
        passes = [torch.randperm(photos, generator=generator) for _ in range(math.ceil(self.steps / photos))]
        return torch.cat(passes)[: self.steps].tolist()


@dataclass(frozen=True)
class _Sketch:
    """Small copies of some input views."""

    inputs: PosedImages
    depth: Maps
    sky: Mask


class Settling:
    """Takes a capture's predictions one at a time, and keeps only a merged copy of each, on the CPU."""

    def __init__(self, photos: Sequence[Photo], depth_range: Float[Tensor, "views 2"]) -> None:
        self._photos = photos
        self._eyes = torch.stack([view.position for view, _ in photos]).cpu()
        self._near = float(depth_range.min())
        self._sky_distance = sky_distance(self._eyes, depth_range)
        # Cells are laid out from the first camera, so that the capture's frame and units do not matter.
        self._grid = photos[0][0].world_to_camera[:3].float().cpu() / self._near
        self._surfaces: list[Gaussians] = []
        self._sketches: list[_Sketch] = []

    @property
    def is_empty(self) -> bool:
        return not any(map(len, self._surfaces))

    def add(self, inputs: PosedImages, depth: Maps, surface: Gaussians, pixels: Int[Tensor, " n"], budget: int) -> None:
        """`pixels` says which of the inputs' pixels each Gaussian comes from. At most `budget` are kept."""
        _, height, width = depth.shape
        size = working_size(width, height, max_pixels=SKETCH_PIXELS)
        small, small_depth = resized(inputs, size), resize_planes(depth[None], size, "nearest")[0]
        sky = find_sky(small, small_depth)
        self._sketches.append(_Sketch(small.to("cpu"), small_depth.where(~sky, self._sky_distance).cpu(), sky.cpu()))

        is_sky = sky_in_full(small, sky, inputs.images).flatten()[pixels]
        own_eyes = inputs.cameras.positions[pixels // (height * width)]
        surface = moved_away(surface, is_sky, own_eyes, self._sky_distance).map(lambda part: part.float().cpu())
        surface = pooled(surface, SURFACE_SPAN, self._grid, budget)
        self._surfaces.append(surface[distances_to_nearest(surface.means, self._eyes) > LEAST_CLEARANCE * self._near])

    @property
    def sketched_inputs(self) -> PosedImages:
        return PosedImages.cat([sketch.inputs for sketch in self._sketches])

    def finish(self, effort: Effort, with_backdrop: bool, device: torch.device) -> PredictedScene:
        surface = Gaussians.cat(self._surfaces)
        backdrop = self._backdrop(surface.sh_degree or 0) if with_backdrop else surface[:0]
        scene = self._fitted(Gaussians.cat([surface, backdrop]).map(lambda part: part.to(device)), len(surface), effort)
        surface, backdrop = (part[part.opacities > FAINT] for part in (scene[: len(surface)], scene[len(surface) :]))
        return PredictedScene(surface, backdrop)

    def _backdrop(self, sh_degree: int) -> Gaussians:
        """One for all the predictions, or each one's own would stand in front of what the next one shows."""
        depth = torch.cat([sketch.depth for sketch in self._sketches])
        sky = torch.cat([sketch.sky for sketch in self._sketches])
        backdrop = make_backdrop(self.sketched_inputs, depth, sh_degree, sky)
        continued, dome = backdrop[:-DOME_POINTS], backdrop[-DOME_POINTS:]
        return Gaussians.cat([pooled(continued, BACKDROP_SPAN, self._grid, len(continued)), dome])

    def _fitted(self, scene: Gaussians, surface_count: int, effort: Effort) -> Gaussians:
        """In units of the nearest depth, since the renderer's near plane is a fixed length."""
        photos = []
        for view, pixels in self._photos:
            pose = view.world_to_camera.to(torch.float32, copy=True)
            pose[:3, 3] /= self._near
            photos.append((replace(view, world_to_camera=pose), pixels))
        visits = [photos[number] for number in effort.visits(len(photos))]
        return _scaled(fitted(_scaled(scene, 1 / self._near), surface_count, visits, effort.gaps), self._near)


def _scaled(gaussians: Gaussians, factor: float) -> Gaussians:
    return replace(gaussians, means=factor * gaussians.means, scales=factor * gaussians.scales)
