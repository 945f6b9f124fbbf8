"""From posed images to a finished scene."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Shaped
from torch import Tensor

from rosplat_ns.backbones.interface import Backbone, PixelGaussians, PosedImages
from rosplat_ns.backbones.sweep import load_sweep
from rosplat_ns.inputs.depth_range import depth_ranges, triangulate_points
from rosplat_ns.inputs.images import check_inputs, pose_images, working_size
from rosplat_ns.modules.backdrop import make_backdrop
from rosplat_ns.modules.normalization import Normalizer, plan_normalization
from rosplat_ns.modules.surface_sampling import Surfels, surfels_of
from rosplat_ns.options import NormalizationConfig
from splat_core.errors import UserError
from splat_core.gaussians import Gaussians
from splat_core.view import View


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


def _is_cut_out(inputs: PosedImages) -> bool:
    """Whether most of the images' rim and much of their area is masked, as around an object on a clear background."""
    if inputs.masks is None:
        return False
    masks = inputs.masks.float()
    rim = torch.cat([masks[:, 0], masks[:, -1], masks[:, :, 0], masks[:, :, -1]], dim=1)
    return bool((rim.mean() < 0.5) & (masks.mean() < 0.8))
