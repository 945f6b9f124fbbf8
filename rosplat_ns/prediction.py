"""From posed images to a finished scene."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Shaped
from torch import Tensor

from rosplat_ns.backbones.interface import Backbone, PixelGaussians, PosedImages
from rosplat_ns.backbones.sweep import load_sweep
from rosplat_ns.data.options import InputConfig
from rosplat_ns.data.scene import ScenePhotos, Sizing
from rosplat_ns.inputs.depth_range import depth_ranges, triangulate_points
from rosplat_ns.inputs.groups import neighbourhoods
from rosplat_ns.inputs.images import check_inputs, pose_images, resized, working_size
from rosplat_ns.inputs.views import covering_views
from rosplat_ns.modules.backdrop import make_backdrop
from rosplat_ns.modules.normalization import Normalizer, plan_normalization
from rosplat_ns.modules.surface_sampling import Surfels, surfels_of
from rosplat_ns.options import NormalizationConfig
from splat_core.cache import BudgetCache
from splat_core.capture.frame import Frame
from splat_core.errors import UserError
from splat_core.gaussians import Gaussians
from splat_core.geometry.merging import merged
from splat_core.images.resampling import resize_planes
from splat_core.view import View

_GROUP_VIEWS = 32
_FEWEST_VIEWS = 32
_START_PIXELS = 64_000
_ENLARGE = 2  # The sweep finds depth at half its input's size, so small photos are enlarged first.
_SKETCH_PIXELS = 4800
_SPARE_CELLS = 1.3  # A wrong depth leaves strays, in cells that no other view fills.
_MOST_PILED = 1_500_000
_CACHE_BYTES = 2**28


@dataclass(frozen=True)
class Prediction:
    inputs: PosedImages
    pixels: PixelGaussians
    """The backbone's own output."""
    normalizer: Normalizer
    surface: Gaussians
    """The pixels' Gaussians that were kept, with normalized opacities."""
    backdrop: Gaussians
    """Colour for the places that no input saw. It may be empty, and has no gradient."""

    @cached_property
    def gaussians(self) -> Gaussians:
        """The finished scene: `surface`, then `backdrop`."""
        return Gaussians.cat([self.surface, self.backdrop])

    def surfels(self) -> Surfels:
        return surfels_of(self.inputs.cameras, self.pixels, self.normalizer, self.surface)


def predict(
    backbone: Backbone,
    inputs: PosedImages,
    normalization: NormalizationConfig | None = None,
    backdrop: bool | None = None,
) -> Prediction:
    """Run a backbone and finish its output. Differentiable."""
    check_inputs(inputs)
    return finish(inputs, backbone(inputs), normalization, backbone.trained_overlap, backdrop)


def finish(
    inputs: PosedImages,
    pixels: PixelGaussians,
    normalization: NormalizationConfig | None = None,
    trained_overlap: int | None = None,
    backdrop: bool | None = None,
) -> Prediction:
    """Normalize a backbone's output and add the backdrop. Left unset, a cut-out object gets no backdrop."""
    with torch.autocast(inputs.images.device.type, enabled=False):
        normalizer = plan_normalization(inputs, pixels, normalization or NormalizationConfig(), trained_overlap)
        surface = replace(pixels.gaussians[normalizer.kept], opacities=normalizer(pixels.gaussians.opacities))
        if not _is_cut_out(inputs) if backdrop is None else backdrop:
            behind = make_backdrop(inputs, pixels.depth.float(), surface.sh_degree or 0)
        else:
            behind = surface[:0].map(Tensor.detach)
    return Prediction(inputs, pixels, normalizer, surface, behind)


@torch.no_grad()
def predict_gaussians(
    images: Sequence[Shaped[Tensor, "height width 3"]],
    views: Sequence[View],
    *,
    points: Float[Tensor, "points 3"] | None = None,
    masks: Sequence[Bool[Tensor, "height width"] | None] | None = None,
    backbone: Backbone | None = None,
    normalization: NormalizationConfig | None = None,
) -> Gaussians:
    """Photos to splats in one call, in the cameras' own frame and units, on the images' device.

    Args:
        images: Undistorted RGB, as bytes or as floats in [0, 1]. Large ones are shrunk.
        views: A camera for each image. Every one is used; `rosplat_ns.inputs.views.covering_views` chooses among many.
        points: Sparse points that bound the depth. Without them, some are triangulated from the images.
        masks: False where a pixel must be ignored.
        backbone: By default `sweep`, with its shipped weights.
        normalization: By default the surface mode.
    """
    if len(images) != len(views) or len(views) < 2:
        raise UserError(
            f"Got {len(images)} images and {len(views)} cameras. Give at least 2 images, each with a camera."
        )
    backbone = backbone or load_sweep().to(images[0].device)
    size = working_size(views[0].width, views[0].height, backbone.size_multiple)
    inputs = pose_images(images, views, torch.ones(len(views), 2), size, masks)
    points = triangulate_points(inputs) if points is None else points
    inputs = replace(inputs, depth_range=depth_ranges(views, points).to(inputs.images.device))
    return predict(backbone, inputs, normalization).gaussians


@torch.no_grad()
def predict_capture(
    frames: Sequence[Frame], points: Float[Tensor, "points 3"] | None, budget: int, device: torch.device
) -> Gaussians | None:
    """A whole capture of any length, merged down to `budget` Gaussians on the CPU. None if no photos give depth.

    The views go through the shipped backbone a neighbourhood at a time, which bounds the memory.
    """
    with torch.random.fork_rng(devices=[]):  # Building it draws weights, which the file then replaces.
        backbone = load_sweep().to(device).eval()
    scene = ScenePhotos(frames, Sizing(InputConfig(pixels=_START_PIXELS), 1), BudgetCache(_CACHE_BYTES), points)
    chosen = covering_views(scene.views, scene.depth_range, max(_FEWEST_VIEWS, scene.covering_count()))
    eyes = torch.stack([view.position for view in scene.views])
    size = working_size(_ENLARGE * scene.size[0], _ENLARGE * scene.size[1], max_pixels=_START_PIXELS)
    sketch_size = working_size(*scene.size, 1, _SKETCH_PIXELS)
    surfaces: list[Gaussians] = []
    sketches: list[tuple[PosedImages, Tensor]] = []
    for group in neighbourhoods([scene.views[index] for index in chosen], scene.depth_range[chosen], _GROUP_VIEWS):
        inputs = scene.inputs([chosen[place] for place in group])
        try:
            prediction = predict(backbone, resized(inputs, size).to(device), backdrop=False)
        except UserError:  # These views have no baseline, or no overlap.
            continue
        surfaces.append(prediction.surface.map(Tensor.cpu))
        if sum(map(len, surfaces)) > _MOST_PILED:
            surfaces = [merged(Gaussians.cat(surfaces), eyes, max(budget, _MOST_PILED // 2))]
        depth = resize_planes(prediction.pixels.depth[None], sketch_size, "nearest")[0]
        sketches.append((resized(inputs, sketch_size), depth.cpu()))
    if not sum(map(len, surfaces)):
        return None
    # One backdrop for all, or a neighbourhood's own would stand in front of what the next one shows.
    inputs = PosedImages.cat([inputs for inputs, _ in sketches])
    if not _is_cut_out(inputs):
        surfaces.append(make_backdrop(inputs, torch.cat([depth for _, depth in sketches]), backbone.sh_degree))
    return merged(Gaussians.cat(surfaces), eyes, budget, _SPARE_CELLS)


def _is_cut_out(inputs: PosedImages) -> bool:
    """Whether most of the images' rim and much of their area is masked, as around an object on a clear background."""
    if inputs.masks is None:
        return False
    masks = inputs.masks.float()
    rim = torch.cat([masks[:, 0], masks[:, -1], masks[:, :, 0], masks[:, :, -1]], dim=1)
    return bool((rim.mean() < 0.5) & (masks.mean() < 0.8))
