"""From posed images to a finished scene."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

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
from rosplat_ns.modules.backdrop import make_backdrop
from rosplat_ns.modules.normalization import Normalizer, plan_normalization
from rosplat_ns.modules.photo_fit import Photo
from rosplat_ns.modules.settling import Effort, PredictedScene, Settling
from rosplat_ns.modules.surface_sampling import Surfels, surfels_of
from rosplat_ns.options import NormalizationConfig
from splat_core.cache import BudgetCache
from splat_core.capture.frame import Frame
from splat_core.capture.pixels import Pixels
from splat_core.errors import UserError
from splat_core.gaussians import Gaussians
from splat_core.geometry.merging import merged
from splat_core.images.resampling import to_bytes
from splat_core.view import View

_FULL_SIZE_VIEWS = 8
_LEAST_SHARE_OF_PIXELS = 0.5
_GROUP_VIEWS = 32
_FEWEST_VIEWS = 32
_START_PIXELS = 64_000
_ENLARGE = 2  # The sweep finds depth at half its input's size, so small photos are enlarged first.
_SPARE_GAUSSIANS = 1.5  # The fit removes some, and the last merge needs a choice to favour detail.
_SPARE_CELLS = 1.3  # A wrong depth leaves strays, in cells that no other view fills.
_CACHE_BYTES = 2**28


@dataclass(frozen=True)
class Prediction(PredictedScene):
    """Purely feed-forward. Its surface is the pixels' Gaussians that were kept, with normalized opacities."""

    inputs: PosedImages
    pixels: PixelGaussians
    """The backbone's own output."""
    normalizer: Normalizer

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
        if _has_backdrop(inputs, backdrop):
            behind = make_backdrop(inputs, pixels.depth.float(), surface.sh_degree or 0)
        else:
            behind = surface[:0].map(Tensor.detach)
    return Prediction(surface, behind, inputs, pixels, normalizer)


@torch.no_grad()
def predict_settled(
    backbone: Backbone,
    inputs: PosedImages,
    photos: Sequence[Photo],
    normalization: NormalizationConfig | None = None,
    backdrop: bool | None = None,
    effort: Effort | None = None,
) -> PredictedScene:
    """Predict from the inputs, then let the photos settle the scene."""
    effort = effort or Effort.suited_to(inputs.valid.numel(), len(photos))
    settling = Settling(photos, inputs.depth_range)
    _add(settling, predict(backbone, inputs, normalization, backdrop=False), effort.gaussians)
    return settling.finish(effort, _has_backdrop(inputs, backdrop), inputs.images.device)


@dataclass(frozen=True)
class ScenePredictor:
    """Scenes of one capture, as the commands make them."""

    backbone: Backbone
    scene: ScenePhotos
    device: torch.device
    normalization: NormalizationConfig
    backdrop: bool | None = None
    fit_photos: bool = True

    @property
    def settles(self) -> bool:
        return _settles(self.fit_photos, self.normalization)

    @torch.no_grad()
    def from_only(self, chosen: Sequence[int], nearest_first: bool = False) -> PredictedScene:
        inputs = self.scene.inputs(chosen).to(self.device)
        if not self.settles:
            return predict(self.backbone, inputs, self.normalization, self.backdrop)
        photos = self.scene.photos(chosen)
        effort = replace(Effort.suited_to(inputs.valid.numel(), len(photos)), nearest_first=nearest_first)
        return predict_settled(self.backbone, inputs, photos, self.normalization, self.backdrop, effort)

    def near(self, target: View, views: int) -> PredictedScene:
        """For one camera, from so many of its nearest views."""
        return self.from_only(self.scene.nearest_indices(target, views), nearest_first=True)

    def whole(self, views: int) -> tuple[PredictedScene, list[int]]:
        """From so many covering views, and the photos that shaped it: unless a number was asked for, also others."""
        scene, chosen = self.scene, self.scene.covering_indices(views)
        if not self.settles or scene.sizing.inputs.views is not None:
            return self.from_only(chosen), chosen
        read, size = scene.spread_with(chosen), self._size_for(len(chosen))
        inputs, photos = resized(scene.inputs(chosen), size).to(self.device), scene.photos(read, size)
        effort = Effort.for_whole_capture(len(chosen) * math.prod(scene.size), len(read))
        return predict_settled(self.backbone, inputs, photos, self.normalization, self.backdrop, effort), read

    def _size_for(self, views: int) -> tuple[int, int]:
        """Merging many views would lose their finest detail, so the time for that is better spent on the fit."""
        if not self.backbone.takes_any_size:
            return self.scene.size
        pixels = self.scene.sizing.inputs.pixels * max(_LEAST_SHARE_OF_PIXELS, _FULL_SIZE_VIEWS / views)
        return working_size(*self.scene.size, self.backbone.size_multiple, round(pixels))


@torch.no_grad()
def predict_gaussians(
    images: Sequence[Shaped[Tensor, "height width 3"]],
    views: Sequence[View],
    *,
    points: Float[Tensor, "points 3"] | None = None,
    masks: Sequence[Bool[Tensor, "height width"] | None] | None = None,
    backbone: Backbone | None = None,
    normalization: NormalizationConfig | None = None,
    fit_photos: bool = True,
) -> Gaussians:
    """Photos to splats in one call, in the cameras' own frame and units, on the images' device.

    Args:
        images: Undistorted RGB, as bytes or as floats in [0, 1]. Large ones are shrunk.
        views: A camera for each image. Every one is used; `rosplat_ns.inputs.views.covering_views` chooses among many.
        points: Sparse points that bound the depth. Without them, some are triangulated from the images.
        masks: False where a pixel must be ignored.
        backbone: By default `sweep`, with its shipped weights.
        normalization: By default the surface mode.
        fit_photos: Whether, in that mode, the prediction is merged and briefly fitted to the images.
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
    if not _settles(fit_photos, normalization or NormalizationConfig()):
        return predict(backbone, inputs, normalization).gaussians
    colors = to_bytes(inputs.images).permute(0, 2, 3, 1)
    pixels = [Pixels(rgb, mask=valid > 0) for rgb, valid in zip(colors, inputs.valid, strict=True)]
    return predict_settled(backbone, inputs, list(zip(inputs.views, pixels, strict=True)), normalization).gaussians


@torch.no_grad()
def predict_capture(
    frames: Sequence[Frame], points: Float[Tensor, "points 3"] | None, budget: int, device: torch.device
) -> Gaussians | None:
    """A whole capture of any length, settled and merged to `budget` Gaussians on the CPU. None if it gives no depth.

    The views go through the shipped backbone a neighbourhood at a time, which bounds the memory.
    """
    with torch.random.fork_rng(devices=[]):  # Building it draws weights, which the file then replaces.
        backbone = load_sweep().to(device).eval()
    scene = ScenePhotos(frames, Sizing(InputConfig(pixels=_START_PIXELS), 1), BudgetCache(_CACHE_BYTES), points)
    chosen = scene.covering_indices(max(_FEWEST_VIEWS, scene.covering_count()))
    photos = scene.photos(scene.spread_with(chosen))
    size = working_size(_ENLARGE * scene.size[0], _ENLARGE * scene.size[1], max_pixels=_START_PIXELS)
    settling, gaussians_per_view = Settling(photos, scene.depth_range), _SPARE_GAUSSIANS * budget / len(chosen)
    for group in neighbourhoods([scene.views[index] for index in chosen], scene.depth_range[chosen], _GROUP_VIEWS):
        inputs = resized(scene.inputs([chosen[place] for place in group]), size).to(device)
        with suppress(UserError):  # These views have no baseline, or no overlap.
            _add(settling, predict(backbone, inputs, backdrop=False), math.ceil(gaussians_per_view * len(group)))
    if settling.is_empty:
        return None
    effort = Effort.for_whole_capture(len(chosen) * math.prod(scene.size), len(photos))
    settled = settling.finish(effort, not _is_cut_out(settling.sketched_inputs), device).gaussians
    eyes = torch.stack([view.position for view in scene.views])
    return merged(settled.map(Tensor.cpu), eyes, budget, _SPARE_CELLS)


def _settles(fit_photos: bool, normalization: NormalizationConfig) -> bool:
    """The other modes are the paper's, and stay feed-forward."""
    return fit_photos and normalization.mode == "surface"


def _add(settling: Settling, prediction: Prediction, budget: int) -> None:
    depth = prediction.pixels.depth.float()
    settling.add(prediction.inputs, depth, prediction.surface, prediction.normalizer.kept, budget)


def _has_backdrop(inputs: PosedImages, asked: bool | None) -> bool:
    return not _is_cut_out(inputs) if asked is None else asked


def _is_cut_out(inputs: PosedImages) -> bool:
    """Whether most of the images' rim and much of their area is masked, as around an object on a clear background."""
    if inputs.masks is None:
        return False
    masks = inputs.masks.float()
    rim = torch.cat([masks[:, 0], masks[:, -1], masks[:, :, 0], masks[:, :, -1]], dim=1)
    return bool((rim.mean() < 0.5) & (masks.mean() < 0.8))
