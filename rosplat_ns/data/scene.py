"""The photos of one scene at the size that a backbone works at. Everything here is on the CPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from rosplat_ns.backbones.interface import PosedImages
from rosplat_ns.backbones.sweep.depth import COARSEST_STRIDE
from rosplat_ns.data.options import MOST_VIEWS, InputConfig
from rosplat_ns.data.sample import Sample
from rosplat_ns.inputs.depth_range import FEWEST_POINTS, depth_ranges, triangulate_points
from rosplat_ns.inputs.images import pose_images, resize_masked, working_size
from rosplat_ns.inputs.near_limit import FEWEST_PIXELS, SWEPT_PIXELS, SWEPT_VIEWS, confirmed_points, pull_in
from rosplat_ns.inputs.views import USUAL_VIEWS, covering_views, draw_training_views, nearest_views, views_needed
from splat_core.cache import BudgetCache, load_all
from splat_core.capture.frame import Frame
from splat_core.capture.pixels import Pixels
from splat_core.errors import UserError
from splat_core.images.resampling import size_of, to_bytes
from splat_core.view import View

TRIANGULATED_GROUPS, GROUP_VIEWS = 8, 3
OTHERS_PER_INPUT = 4


@dataclass(frozen=True)
class Sizing:
    inputs: InputConfig
    multiple: int
    """The backbone's `size_multiple`."""


def read_at(frame: Frame, size: tuple[int, int]) -> Pixels:
    return _resized(frame.read(), size)


def _resized(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    if size_of(pixels.rgb) == size:
        return pixels
    channels = pixels.rgb if pixels.alpha is None else torch.cat([pixels.rgb, pixels.alpha], dim=-1)
    resized, mask = resize_masked(channels, size, pixels.mask)
    resized = to_bytes(resized)
    return Pixels(resized[..., :3], None if pixels.alpha is None else resized[..., 3:], mask)


class ScenePhotos:
    """Any of the frames may become an input, so held-out ones must not be among them.

    `check_near` lets the photos pull the near limit in, which takes a second or two.
    """

    def __init__(
        self,
        frames: Sequence[Frame],
        sizing: Sizing,
        cache: BudgetCache,
        points: Float[Tensor, "points 3"] | None = None,
        fixed_range: tuple[float, float] | None = None,
        check_near: bool = True,
    ) -> None:
        self.frames, self.sizing, self.cache = frames, sizing, cache
        self.points, self.fixed_range, self.check_near = points, fixed_range, check_near
        self.size = working_size(*frames[0].size, sizing.multiple, sizing.inputs.pixels)

    @cached_property
    def views(self) -> list[View]:
        return [frame.view().resized(*self.size) for frame in self.frames]

    @cached_property
    def depth_range(self) -> Float[Tensor, "views 2"]:
        if self.fixed_range is not None:
            return torch.tensor(self.fixed_range, dtype=torch.float32).repeat(len(self.frames), 1)
        ranges = self._range_of_points()
        if not self.check_near or len(self.frames) < 2 or math.prod(self.size) < FEWEST_PIXELS:
            return ranges
        size = working_size(*self.size, COARSEST_STRIDE, SWEPT_PIXELS)
        small = self._posed(covering_views(self.views, ranges, SWEPT_VIEWS), ranges, size)
        return pull_in(ranges, self.views, confirmed_points(small))

    def _range_of_points(self) -> Float[Tensor, "views 2"]:
        if self.points is not None and len(self.points) >= FEWEST_POINTS:
            return depth_ranges(self.views, self.points)
        # Features match between close views, so a large capture lends a few clusters that are spread over it.
        guess, chosen = depth_ranges(self.views), list(range(len(self.views)))
        if len(chosen) > TRIANGULATED_GROUPS * GROUP_VIEWS:
            centres = [self.views[index] for index in covering_views(self.views, guess, TRIANGULATED_GROUPS)]
            chosen = sorted(
                {index for view in centres for index in nearest_views(view, self.views, guess, GROUP_VIEWS)}
            )
        return depth_ranges(self.views, triangulate_points(self._posed(chosen, guess)))

    @property
    def most_views(self) -> int:
        affordable = int(self.sizing.inputs.max_megapixels * 1e6 / math.prod(self.size))
        return min(len(self.frames), MOST_VIEWS, max(2, affordable))

    def covering_count(self) -> int:
        """The number of views for a prediction of the whole scene."""
        return self.sizing.inputs.views or min(views_needed(self.views, self.depth_range), self.most_views)

    def nearest_count(self) -> int:
        """The number for one target, which needs no more on a long capture than on a short one."""
        return self.sizing.inputs.views or min(USUAL_VIEWS, self.most_views)

    def pixels(self, index: int) -> Pixels:
        return self.cache.get(("working size", index), lambda: read_at(self.frames[index], self.size))

    def inputs(self, indices: Sequence[int]) -> PosedImages:
        (width, height), limit = self.size, self.sizing.inputs.max_megapixels
        if len(indices) * width * height > limit * 1e6:
            raise UserError(
                f"{len(indices)} input views of {width}x{height} are over the limit of {limit:g} megapixels. Lower "
                "inputs.views or inputs.pixels, or raise inputs.max-megapixels if there is memory for it."
            )
        return self._posed(indices, self.depth_range)

    def photos(self, indices: Sequence[int], size: tuple[int, int] | None = None) -> list[tuple[View, Pixels]]:
        size = size or self.size
        loaded = zip(indices, load_all(self.pixels, list(indices)), strict=True)
        return [(self.views[index].resized(*size), _resized(pixels, size)) for index, pixels in loaded]

    def covering_indices(self, count: int, among: Sequence[int] | None = None) -> list[int]:
        among, views, depth_range = self._subset(among)
        return [among[place] for place in covering_views(views, depth_range, count)]

    def nearest_indices(self, target: View, count: int, among: Sequence[int] | None = None) -> list[int]:
        among, views, depth_range = self._subset(among)
        return [among[place] for place in nearest_views(target, views, depth_range, count)]

    def covering(self, count: int, among: Sequence[int] | None = None) -> PosedImages:
        return self.inputs(self.covering_indices(count, among))

    def nearest(self, target: View, count: int, among: Sequence[int] | None = None) -> PosedImages:
        return self.inputs(self.nearest_indices(target, count, among))

    def spread_with(self, inputs: Sequence[int]) -> list[int]:
        """The inputs and all other photos or, of a long capture, evenly spaced ones."""
        others = sorted(set(range(len(self.frames))) - set(inputs))
        stride = math.ceil(len(others) / (OTHERS_PER_INPUT * len(inputs)))
        return sorted([*inputs, *others[:: max(1, stride)]])

    def draw(self, inputs: int, targets: int, generator: torch.Generator, among: Sequence[int] | None = None) -> Sample:
        among, views, depth_range = self._subset(among)
        drawn = draw_training_views(views, depth_range, inputs, targets, generator)
        shown, hidden = ([among[place] for place in places] for places in drawn)
        return Sample(self.inputs(shown), [(self.views[index], self.pixels(index)) for index in hidden])

    def _subset(self, among: Sequence[int] | None) -> tuple[list[int], list[View], Float[Tensor, "views 2"]]:
        indices = list(range(len(self.frames)) if among is None else among)
        return indices, [self.views[index] for index in indices], self.depth_range[indices]

    def _posed(
        self, indices: Sequence[int], depth_range: Float[Tensor, "views 2"], size: tuple[int, int] | None = None
    ) -> PosedImages:
        images, masks = [], []
        for pixels in load_all(self.pixels, list(indices)):
            image, mask = pixels.rgb, pixels.mask
            if pixels.alpha is not None and pixels.alpha.min() < 255:
                # Photos come over black, but a Gaussian needs the surface's own colour.
                image, solid = (image / pixels.alpha.clamp(min=1)).clamp(max=1), pixels.alpha[..., 0] >= 128
                mask = solid if mask is None else mask & solid
            images.append(image)
            masks.append(mask)
        views = [self.views[index] for index in indices]
        return pose_images(images, views, depth_range[list(indices)], size or self.size, masks)
